package modeltest

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

func filesOf(t *testing.T, family string) (sets []*weights.Set) {
	for _, path := range testenv.Must(filepath.Glob(filepath.Join(Write(t, family), "*")))(t) {
		set := testenv.Must(weights.Open(path))(t)
		t.Cleanup(func() { _ = set.Close() })
		sets = append(sets, set)
	}
	return sets
}

func TestFakesKeepTheContract(t *testing.T) {
	for _, family := range Families() {
		t.Run(family.Name, func(t *testing.T) { Check(t, family, filesOf(t, family.Name)) })
	}
}

func TestBrokenRecipesAreCaught(t *testing.T) {
	family, files := Families()[1], filesOf(t, TwoExperts)
	m, _, err := family.Load(map[models.Part]*weights.Set{models.Diffusion: files[0], HighNoiseExpert: files[1]})
	if err != nil {
		t.Fatal(err)
	}
	j := jobsOf(m, m.Presets()[0], nil)[string(models.RoleFirstFrame)]
	for want, damage := range map[string]func(phases []models.Phase){
		"do not fall":      func(phases []models.Phase) { phases[1].Sigmas[0] = []float64{0.5, 0} },
		"starts in the":    func(phases []models.Phase) { phases[0].Start = models.Renoised },
		"to its size":      func(phases []models.Phase) { phases[1].Size.Width *= 2 },
		"and then ignored": func(phases []models.Phase) { phases[0].Conditions, phases[1].Conditions = nil, nil },
	} {
		recipe := testenv.Must(m.Plan(j.params, j.inputs))(t)
		damage(recipe.Phases)
		if err := checkRecipe(m, recipe, j); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

package wan

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// negativePrompt is the makers'. It lists garish colors, stillness, blur, subtitles and malformed limbs.
const negativePrompt = "色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，最差质量，低质量，JPEG压缩残留，丑陋的，残缺的，" +
	"多余的手指，画得不好的手部，画得不好的脸部，畸形的，毁容的，形态畸形的肢体，手指融合，静止不动的画面，杂乱的背景，三条腿，背景人很多，倒着走"

const distilled = "distilled"

var (
	usualSize   = models.Size{Width: 832, Height: 480, Frames: 81, FPS: 16}
	usualSize5B = models.Size{Width: 1280, Height: 704, Frames: 121, FPS: 24}
)

// A style may be called "lightning" or "turbo" too, so those words count only beside a number of steps.
var (
	distilledName = regexp.MustCompile(`lightx2v|distil|seko|rapid[-_ ]?(mega[-_ ]?)?aio|5b[-_ ]turbo`)
	fewStepName   = regexp.MustCompile(`lightning|turbo`)
)

// index is what a diffusers folder's model_index.json says of the experts.
type index struct {
	Boundary float64 `json:"boundary_ratio"`
}

func readIndex(set *weights.Set) (i index) {
	_ = nn.ReadConfig(set.Text(weights.PipelineIndex), &i) // opening the folder has parsed it
	return i
}

// presetsOf gives the makers' recipe and that of the 4-step distillations, first the one that the file's name suggests.
func (m *model) presetsOf(set *weights.Set) ([]models.Preset, error) {
	base := models.Preset{
		Name: "base", Size: usualSize, Steps: 50,
		Sampler: "unipc", Schedule: ownSchedule, Shift: 8, Video: models.Unguided, NegativePrompt: negativePrompt,
	}
	switch {
	case m.kind == heldFrame:
		base.Size, base.Shift, base.Video.CFG = usualSize5B, 5, 5
	case m.kind == joined:
		base.Steps, base.Shift, base.Video.CFG, base.HighNoiseCFG, base.Boundary = 40, 5, 3.5, 3.5, 0.9
	case m.high != nil:
		base.Steps, base.Shift, base.Video.CFG, base.HighNoiseCFG, base.Boundary = 40, 12, 3, 4, 0.875
	case m.low.Patches.Bias.Len() == width14B:
		base.Shift, base.Video.CFG = 5, 5
	default:
		base.Video.CFG = 6
	}
	few := base // whose boundary gives each expert half of 4 or 8 steps
	few.Name, few.Steps, few.Sampler, few.Schedule, few.Shift = distilled, 4, "euler", "simple", 5
	few.Video, few.HighNoiseCFG, few.Boundary = models.Unguided, 1, 0.875

	var scheduler struct {
		Shift float64 `json:"flow_shift"`
	}
	if err := nn.ReadConfig(set.Text("scheduler/scheduler_config.json"), &scheduler); err != nil {
		return nil, fmt.Errorf("its scheduler_config.json cannot be read (%w)", err)
	}
	base.Shift, base.Boundary = cmp.Or(scheduler.Shift, base.Shift), cmp.Or(readIndex(set).Boundary, base.Boundary)
	presets := []models.Preset{base, few}
	if steps := distilledSteps(set); steps > 0 {
		presets[1].Steps = steps
		slices.Reverse(presets)
	}
	return presets, cmp.Or(nn.CheckRange("schedule's shift", 0.01, 100, base.Shift), nn.CheckRange("boundary_ratio", 0, 1, base.Boundary))
}

// distilledSteps is 0 for a file that is not called a distillation.
func distilledSteps(set *weights.Set) int {
	titles := models.Titles(set)
	if strings.HasSuffix(titles[0], "_noise_model.safetensors") { // lightx2v has a folder for each pair
		titles = append(titles, strings.ToLower(filepath.Base(filepath.Dir(set.Path))))
	}
	for _, title := range titles {
		if distilledName.MatchString(title) || fewStepName.MatchString(title) && models.StepsIn(title) > 0 {
			return cmp.Or(models.StepsIn(title), 4)
		}
	}
	return 0
}

func (m *model) Presets() []models.Preset { return m.presets }

func (*model) IDLabel() string { return "" }

func (m *model) PresetWith(lora *weights.Set) *models.Preset {
	steps := distilledSteps(lora)
	if steps == 0 {
		return nil
	}
	preset := m.presets[slices.IndexFunc(m.presets, func(p models.Preset) bool { return p.Name == distilled })]
	preset.Steps = steps
	return &preset
}

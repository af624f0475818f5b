package tools

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/weights"
)

// Report is what a file's header tells. pipeline.ModelInfo describes the fields, and those of their types.
type Report struct {
	Format  string
	Roles   []Role
	LoRA    *LoRAInfo
	Total   Amount
	Types   []TypeAmount
	Problem string
}

// Role is a part, and the names of the families that detect it in the file.
type Role struct {
	Part     models.Part
	Families []string
}

// LoRAInfo counts a file's low-rank updates.
type LoRAInfo struct{ Layers, MinRank, MaxRank, Others int }

// Amount counts tensors.
type Amount struct {
	Tensors           int
	Parameters, Bytes int64
}

// TypeAmount counts the tensors of one stored type.
type TypeAmount struct {
	Type string
	Amount
}

// Inspect describes a model's file or folder without reading its weights.
func Inspect(path string) (report *Report, err error) {
	set, err := weights.Peek(path)
	if err != nil {
		return nil, fault.Errorf(fault.ErrModel, "%w", err)
	}
	defer func() { err = errors.Join(err, set.Close()) }()
	report = &Report{Format: formatOf(set), Roles: rolesOf(set)}
	for _, t := range set.Stored() {
		report.count(t.Type.String(), t.Shape, len(t.Data))
	}
	for _, raw := range set.Raw {
		report.count(raw.Type, raw.Shape, len(raw.Data))
	}
	slices.SortFunc(report.Types, func(a, b TypeAmount) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Type, b.Type))
	})
	lora, loraErr := loraOf(set)
	report.LoRA = lora
	if problem := cmp.Or(modelfiles.Unusable(set), loraErr); problem != nil {
		report.Problem = problem.Error()
	}
	return report, nil
}

// count adds a tensor to the total and to its type's amount.
func (r *Report) count(typeName string, shape []int, bytes int) {
	at := slices.IndexFunc(r.Types, func(t TypeAmount) bool { return t.Type == typeName })
	if at < 0 {
		at = len(r.Types)
		r.Types = append(r.Types, TypeAmount{Type: typeName})
	}
	parameters := int64(1)
	for _, size := range shape {
		parameters *= int64(size)
	}
	for _, sum := range []*Amount{&r.Total, &r.Types[at].Amount} {
		sum.Tensors++
		sum.Parameters += parameters
		sum.Bytes += int64(bytes)
	}
}

// loraOf returns nil for a file that is no LoRA.
func loraOf(set *weights.Set) (*LoRAInfo, error) {
	lora, err := set.LoRA()
	if err != nil || len(lora.Updates) == 0 {
		return nil, err
	}
	var ranks []int
	for _, update := range lora.Updates {
		ranks = append(ranks, update.Rank())
	}
	return &LoRAInfo{Layers: len(ranks), MinRank: slices.Min(ranks), MaxRank: slices.Max(ranks), Others: len(lora.Others)}, nil
}

func rolesOf(set *weights.Set) (roles []Role) {
	for _, family := range families.All() {
		for _, part := range family.Detect(set) {
			at := slices.IndexFunc(roles, func(r Role) bool { return r.Part == part })
			if at < 0 {
				at = len(roles)
				roles = append(roles, Role{Part: part})
			}
			roles[at].Families = append(roles[at].Families, family.Name)
		}
	}
	return roles
}

func formatOf(set *weights.Set) string {
	magic := firstBytes(set.Path, 4)
	switch {
	case string(magic) == "GGUF":
		return "GGUF"
	case len(magic) > 0:
		return "safetensors"
	case set.Meta[weights.PipelineIndex] != nil:
		return "diffusers folder"
	}
	return "Hugging Face folder"
}

// firstBytes returns nothing for a folder.
func firstBytes(path string, n int64) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }() // it was only read
	start, _ := io.ReadAll(io.LimitReader(file, n))
	return start
}

package pipeline

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/weights"
)

// ModelInfo is what a model's file or folder holds, going by its header.
type ModelInfo struct {
	Format string    `json:"format"` // "GGUF", "safetensors", "Hugging Face folder" or "diffusers folder"
	Roles  []Role    `json:"roles"`  // none if no family knows the tensors
	LoRA   *LoRAInfo `json:"lora,omitempty"`
	Amount
	Types   []TypeAmount `json:"types"`             // the one with the most bytes first
	Problem string       `json:"problem,omitempty"` // why reel could not use it, if the header shows that
}

// Role is a part of a model, and the families that could use the file as that.
type Role struct {
	Part     Part     `json:"part"`
	Families []string `json:"families"`
}

// LoRAInfo is the low-rank updates in a file.
type LoRAInfo struct {
	Layers  int `json:"layers"`
	MinRank int `json:"min_rank"`
	MaxRank int `json:"max_rank"`
	Others  int `json:"other_tensors"` // belong to no update, and would not be applied
}

// Amount counts tensors, their values, and their bytes without the header.
type Amount struct {
	Tensors    int   `json:"tensors"`
	Parameters int64 `json:"parameters"`
	Bytes      int64 `json:"bytes"`
}

// TypeAmount is the tensors of one stored type, such as "BF16" or "Q4_K".
type TypeAmount struct {
	Type string `json:"type"`
	Amount
}

// Inspect describes a model's file or folder without reading its weights.
func Inspect(path string) (info *ModelInfo, err error) {
	set, err := weights.Peek(path)
	if err != nil {
		return nil, fault.Errorf(ErrModel, "%w", err)
	}
	defer func() { err = errors.Join(err, set.Close()) }()
	info = &ModelInfo{Format: formatOf(set), Roles: rolesOf(set), Types: []TypeAmount{}}
	for _, t := range set.Stored() {
		info.add(t.Type.String(), t.Shape, t.Data)
	}
	for _, raw := range set.Raw {
		info.add(raw.Type, raw.Shape, raw.Data)
	}
	slices.SortFunc(info.Types, func(a, b TypeAmount) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Type, b.Type)) })
	var damage error
	info.LoRA, damage = loraOf(set)
	if problem := cmp.Or(errOther(set), set.Undecodable(), damage); problem != nil {
		info.Problem = problem.Error()
	}
	return info, nil
}

func loraOf(set *weights.Set) (*LoRAInfo, error) {
	lora, err := set.LoRA()
	if err != nil || len(lora.Updates) == 0 {
		return nil, err
	}
	var ranks []int
	for _, update := range lora.Updates {
		ranks = append(ranks, update.Rank())
	}
	return &LoRAInfo{len(ranks), slices.Min(ranks), slices.Max(ranks), len(lora.Others)}, nil
}

func (m *ModelInfo) add(kind string, shape []int, data []byte) {
	at := slices.IndexFunc(m.Types, func(t TypeAmount) bool { return t.Type == kind })
	if at < 0 {
		at, m.Types = len(m.Types), append(m.Types, TypeAmount{Type: kind})
	}
	values := int64(1)
	for _, size := range shape {
		values *= int64(size)
	}
	for _, sum := range []*Amount{&m.Amount, &m.Types[at].Amount} {
		*sum = Amount{sum.Tensors + 1, sum.Parameters + values, sum.Bytes + int64(len(data))}
	}
}

func rolesOf(set *weights.Set) []Role {
	roles := []Role{}
	for _, family := range families.All() {
		for _, part := range family.Detect(set) {
			at := slices.IndexFunc(roles, func(r Role) bool { return r.Part == Part(part) })
			if at < 0 {
				at, roles = len(roles), append(roles, Role{Part: Part(part)})
			}
			roles[at].Families = append(roles[at].Families, family.Name)
		}
	}
	return roles
}

func formatOf(set *weights.Set) string {
	switch start := startOf(set.Path, 4); {
	case string(start) == "GGUF":
		return "GGUF"
	case len(start) > 0:
		return "safetensors"
	case set.Meta[weights.PipelineIndex] != nil:
		return "diffusers folder"
	}
	return "Hugging Face folder"
}

// startOf is the first bytes of a file, and nothing for a folder.
func startOf(path string, n int64) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }() // it was only read
	start, _ := io.ReadAll(io.LimitReader(file, n))
	return start
}

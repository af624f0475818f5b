package pipeline

import (
	"context"

	"github.com/reel/reel/pipeline/internal/tools"
)

// StageConvert is the one stage of Convert.
const StageConvert Stage = "convert"

// Conversion describes a GGUF file to make from a model.
type Conversion struct {
	Input  string // a safetensors or GGUF file, or a Hugging Face or diffusers folder
	Output string // ends in .gguf
	// Type is f32, f16, bf16, q8_0, q6_K, q5_K, q4_K or q4_0, in any letter case. It applies to the matrices inside the
	// network's blocks. All other tensors keep their values.
	Type string

	Progress func(Progress) // may be nil
	Notice   func(string)   // may be nil; is told what the user may not expect
}

// Convert writes a model as GGUF, on all cores and in little memory. The output appears only when it is whole.
func Convert(ctx context.Context, c Conversion) error {
	if err := ended(ctx); err != nil {
		return err
	}
	report := c.Progress
	if report == nil {
		report = func(Progress) {}
	}
	return tools.Conversion{
		Input: c.Input, Output: c.Output, Type: c.Type, Notice: c.Notice,
		Started:  func() { report(Progress{Stage: StageConvert, Loading: true}) },
		Progress: func(fraction float64) { report(Progress{Stage: StageConvert, Fraction: fraction}) },
	}.Run(ctx)
}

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
func Inspect(path string) (*ModelInfo, error) {
	report, err := tools.Inspect(path)
	if err != nil {
		return nil, err
	}
	info := &ModelInfo{
		Format: report.Format, LoRA: (*LoRAInfo)(report.LoRA), Amount: Amount(report.Total), Problem: report.Problem,
		Roles: []Role{}, Types: []TypeAmount{}, // so that JSON has [] and not null
	}
	for _, role := range report.Roles {
		info.Roles = append(info.Roles, Role{Part(role.Part), role.Families})
	}
	for _, t := range report.Types {
		info.Types = append(info.Types, TypeAmount{t.Type, Amount(t.Amount)})
	}
	return info, nil
}

// Tokenize returns the token ids that a text encoder would get for a prompt. The path is the encoder's GGUF or folder,
// or its tokenizer.json; "" is the demo's.
func Tokenize(path, prompt string) ([]int32, error) {
	if err := checkPrompt(prompt); err != nil {
		return nil, err
	}
	return tools.Tokenize(path, prompt)
}

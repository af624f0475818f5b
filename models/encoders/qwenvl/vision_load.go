package qwenvl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// mmprojPrefix starts the names in llama.cpp's separate vision file, but for the last merger's.
const mmprojPrefix = "v."

// findTower knows Qwen3-VL's tower from Qwen2.5-VL's, Qwen3.5's and Gemma's by DeepStack.
func findTower(set *weights.Set) (root, prefix string, ok bool) {
	for _, root := range roots {
		prefix, ok := nn.Prefix(set.Tensors, "deepstack_merger_list.0.norm.weight", root+"model.visual.", root+"visual.")
		if ok {
			return root, prefix, true
		}
	}
	return "", mmprojPrefix, set.Tensors["v.patch_embd.weight"] != nil && mmprojTaps(set) != nil
}

// DetectVision reports whether Qwen3-VL's vision tower is among the weights.
func DetectVision(set *weights.Set) bool {
	_, _, ok := findTower(set)
	return ok
}

// mmprojTaps lists the blocks that DeepStack reads, after which llama.cpp names the mergers.
func mmprojTaps(set *weights.Set) (taps []int) {
	for block := range nn.MaxDepth {
		if set.Tensors[fmt.Sprintf("v.deepstack.%d.norm.weight", block)] != nil {
			taps = append(taps, block)
		}
	}
	return taps
}

// renameMMProj gives llama.cpp's tensors Hugging Face's names, under mmprojPrefix.
func renameMMProj(tensors nn.Tensors, taps []int) {
	names := []string{
		"patch_embd", "patch_embed.proj", "position_embd", "pos_embed", "blk.", "blocks.", "post_ln", "merger.norm",
		"ln1", "norm1", "ln2", "norm2", "attn_qkv", "attn.qkv", "attn_out", "attn.proj",
		"ffn_up", "mlp.linear_fc1", "ffn_down", "mlp.linear_fc2", "fc1", "linear_fc1", "fc2", "linear_fc2",
	}
	for i, block := range taps {
		names = append(names, fmt.Sprintf("deepstack.%d.", block), fmt.Sprintf("deepstack_merger_list.%d.", i))
	}
	nn.Rename(tensors, mmprojPrefix, strings.NewReplacer(names...))
	nn.Rename(tensors, "", strings.NewReplacer("mm.0.", "v.merger.linear_fc1.", "mm.2.", "v.merger.linear_fc2."))
}

// The blocks that DeepStack reads, by the tower's depth, for files without settings.
var usualTaps = map[int][]int{24: {5, 11, 17}, 27: {8, 16, 24}}

// LoadVision binds a vision tower, which may come from a file of its own, and removes its tensors from the set.
func (m *Model) LoadVision(set *weights.Set) error {
	root, prefix, ok := findTower(set)
	if !ok {
		return errors.New("it holds no vision tower of Qwen3-VL")
	}
	var config struct {
		Vision struct {
			Heads int   `json:"num_heads"`
			Taps  []int `json:"deepstack_visual_indexes"`
		} `json:"vision_config"`
		Limits areaLimits `json:"size"` // the processor's
	}
	config.Vision.Heads = int(set.Number("clip.vision.attention.head_count", 16))
	config.Limits = areaLimits{Min: 256 * 256, Max: 4096 * 4096}
	for _, name := range []string{"config.json", "preprocessor_config.json"} {
		if err := nn.ReadConfig(set.Text(folderOf(root)+name), &config); err != nil {
			return fmt.Errorf("its %s cannot be read (%w)", name, err)
		}
	}
	t := &tower{heads: config.Vision.Heads, taps: config.Vision.Taps, limits: config.Limits}
	if prefix == mmprojPrefix {
		t.taps = mmprojTaps(set)
		renameMMProj(set.Tensors, t.taps)
	}
	if err := nn.Bind(set.Tensors, prefix, t); err != nil {
		return err
	}
	if t.taps == nil {
		t.taps = usualTaps[len(t.Blocks)]
	}
	if err := t.check(m.Width()); err != nil {
		return err
	}
	m.tower = t
	return nil
}

func (t *tower) check(textWidth int) error {
	switch {
	case t.Merger.Down.Bias.Len() != textWidth:
		return fmt.Errorf("its vision tower is for a Qwen3-VL of width %d, and the text encoder has %d; use the one that was published with it",
			t.Merger.Down.Bias.Len(), textWidth)
	case len(t.Patch.Shape) < 4:
		return fmt.Errorf("its patch embedding has the shape %v", t.Patch.Shape)
	case len(t.taps) != len(t.DeepStack) || !slices.IsSorted(t.taps):
		return fmt.Errorf("its vision tower has %d DeepStack mergers for the blocks %v", len(t.DeepStack), t.taps)
	}
	return cmp.Or(
		nn.CheckRange("DeepStack block", 0, len(t.Blocks)-1, t.taps...),
		nn.CheckRange("vision tower's number of heads", 1, 1024, t.heads),
		nn.CheckRange("limit on an image's pixels", 1, 1<<30, t.limits.Min, t.limits.Max),
	)
}

package pipeline

// Capabilities is what a model makes and accepts, for a program that offers only what will work. Later releases may
// add names to each list.
type Capabilities struct {
	Family  string   `json:"family"`
	Outputs []string `json:"outputs"` // "image" or "video", and then perhaps "audio"
	// Inputs has "init image", "mask", "first frame", "last frame", "keyframe", "input audio", "video to continue" and
	// "reference image", or some of them.
	Inputs   []string `json:"inputs"`
	Guidance []string `json:"guidance"` // of "CFG", "STG", "modality guidance" and "embedded guidance"
	Settings []string `json:"settings"` // of "CLIP skip", "flow shift", "image CRF" and "hires stage"
	Presets  []string `json:"presets"`  // the checkpoint's own first
}

// Capabilities is the zero value for a pipeline that is not from Open.
func (p *Pipeline) Capabilities() Capabilities {
	if !p.opened() {
		return Capabilities{}
	}
	spec := p.model.Spec()
	c := Capabilities{
		Family: p.files.Family.Name, Outputs: namesOf(spec.Streams), Inputs: namesOf(spec.Inputs),
		Guidance: namesOf(spec.Guidance), Settings: namesOf(spec.Settings),
	}
	for _, preset := range p.model.Presets() {
		c.Presets = append(c.Presets, preset.Name)
	}
	return c
}

func namesOf[T ~string](features []T) []string {
	names := make([]string, len(features))
	for i, feature := range features {
		names[i] = string(feature)
	}
	return names
}

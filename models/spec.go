package models

import "slices"

// Spec is what a model accepts. It drives refusals, help, the server's capabilities and the page's form. A Family's
// has all that any of its checkpoints accepts, and a Model's what that one does.
type Spec struct {
	Parts    []PartSpec
	Streams  []StreamKind // an Image or a Video, and then perhaps Audio
	Inputs   []Role
	Guidance []GuidanceKind
	Settings []Setting
	Timing   Timing // with RoleInitVideo or RoleOverlap

	// Instead has, for a feature that another checkpoint of the family has, what to do about its refusal.
	Instead map[Feature]string

	// The limits below are known only of a loaded Model.

	Blocks        int     // that STG can name
	MaxClipSkip   int     // with ClipSkip
	MaxReferences int     // with RoleReference
	HiresScale    float64 // with Hires: the only scale that it can make, or 0 for any
	NeedsFrames   bool    // it makes nothing from a prompt alone. Plan takes such a job all the same, for Probe
	NeedsMask     bool    // likewise, it only inpaints
}

// PartSpec is a file that a family loads.
type PartSpec struct {
	Part     Part
	Required bool
	// OnDemand is set for a file that only some requests need. Detect reports it, so that it is found in a folder, and
	// Load does not get it.
	OnDemand bool
	// Flag and Help are set only for a part that is not one of this package's constants. The flag then gives its file.
	Flag, Help string
}

// StreamKind is what a latent decodes to.
type StreamKind string

// The kinds of stream.
const (
	Image StreamKind = "image"
	Video StreamKind = "video"
	Audio StreamKind = "audio"
)

// Role is what an input is for.
type Role string

// The roles, named as messages speak of them.
const (
	RoleInit       Role = "init image" // img2img starts from it
	RoleMask       Role = "mask"       // says where the init image is inpainted
	RoleFirstFrame Role = "first frame"
	RoleLastFrame  Role = "last frame"
	RoleKeyframe   Role = "keyframe"
	RoleAudio      Role = "input audio"
	RoleContinue   Role = "video to continue"
	RoleReference  Role = "reference image"
	RoleControl    Role = "control video"
	RoleInitVideo  Role = "init video" // video to video starts from it
	// RoleControlImage is what a ControlNet sees. Its Strength scales that network's outputs.
	RoleControlImage Role = "control image"
	// RoleReferenceVideo and RoleReferenceAudio are to be drawn on, as a reference image is, and not lined up with the result.
	RoleReferenceVideo Role = "reference video"
	RoleReferenceAudio Role = "reference audio"
	// RoleTokenMask says which of the init video's tokens are denoised, for inpainting and retakes; see Input.Masks.
	RoleTokenMask Role = "video mask or retake"
	// RoleOverlap is the start of a window, which the window before it has made. See Timing.EncodesOverlap.
	RoleOverlap Role = "overlapping windows"
)

// GuidanceKind is a way to steer a step.
type GuidanceKind string

// The kinds of guidance. Guidance has the scales of the first three.
const (
	CFG      GuidanceKind = "CFG"
	STG      GuidanceKind = "STG"
	Modality GuidanceKind = "modality guidance"
	Embedded GuidanceKind = "embedded guidance" // a scale that the model takes as an input
)

// Setting is an option that only some models have, and that is neither an input nor guidance.
type Setting string

// The settings.
const (
	ClipSkip  Setting = "CLIP skip"
	FlowShift Setting = "flow shift"
	ImageCRF  Setting = "image CRF"
	Hires     Setting = "hires stage"

	TextualInversion Setting = "textual inversion" // the Model is an Inverter

	AutoDuration        Setting = "automatic duration" // the Model is a Timer
	ReferenceResolution Setting = "reference resolution"
	TemporalUpscale     Setting = "temporal upscaling"
	Experts             Setting = "high-noise expert" // the Model is a Mixture
)

// Feature is a Part, a StreamKind, a Role, a GuidanceKind or a Setting.
type Feature interface{ in(Spec) bool }

func (p Part) in(s Spec) bool {
	return slices.ContainsFunc(s.Parts, func(own PartSpec) bool { return own.Part == p })
}
func (k StreamKind) in(s Spec) bool   { return slices.Contains(s.Streams, k) }
func (r Role) in(s Spec) bool         { return slices.Contains(s.Inputs, r) }
func (k GuidanceKind) in(s Spec) bool { return slices.Contains(s.Guidance, k) }
func (o Setting) in(s Spec) bool      { return slices.Contains(s.Settings, o) }

// Has reports whether the model accepts a feature.
func (s Spec) Has(f Feature) bool { return f.in(s) }

// Requires reports whether no model loads without a part.
func (s Spec) Requires(part Part) bool {
	return slices.ContainsFunc(s.Parts, func(own PartSpec) bool { return own.Part == part && own.Required })
}

package jobs

import (
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// This file says where a default has an effect, so that it is left out elsewhere and not refused.

// EncodingOptions are those that only some output formats have.
var EncodingOptions = []string{"video-codec", "quality", "bit-depth"}

// ParseFiles is an error if the files' format is unknown, or lacks one of their EncodingOptions.
func ParseFiles(files pipeline.Files) (*media.Output, error) {
	output, err := media.ParseOutput(files.Path)
	if err != nil {
		return nil, err
	}
	return output, output.SetEncoding(media.Encoding{Codec: files.Codec, Quality: files.Quality, BitDepth: files.BitDepth})
}

// Uses is false for an option that only tunes something that the job does not have, as hires-steps without hires.
func (j Job) Uses(name string) bool {
	o := options.Named(name)
	if name == "hires-upscalers-dir" && !j.Has("hires-upscaler") {
		return false
	}
	return o.With == "" || j.Has(o.With) && j.Text(o.With) != "false" || j.Has(o.OrWith)
}

package pipeline

import (
	"cmp"
	"context"
	"errors"
	"image"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/film"
	"github.com/reel/reel/pipeline/internal/input"
	"github.com/reel/reel/pipeline/internal/output"
)

// Clip is a result: an image, or a video with its audio. A program may also make or change one, and save that.
type Clip struct {
	Frames []image.Image // opaque, unless the model makes images with alpha
	FPS    float64
	Sound  *Sound // nil if there is none
	// Parameters is saved in the file, for ReadSettings and for other programs. Generate fills it in.
	Parameters string

	origin input.Origin     // if it was read from a file
	inputs output.Protected // that it was made from
}

// Save is SaveContext that cannot be canceled.
func (c *Clip) Save(path string) error { return c.SaveContext(context.Background(), path) }

// SaveContext writes the result in the format that the path's extension names:
//
//	video.mp4, .webm, .avi  frames and audio; an MP4 is compressed only if ffmpeg is on PATH
//	video.mov               the same in ProRes, which needs ffmpeg
//	video.gif, .webp        frames, and the audio in video.wav
//	image.png, .jpg         a result of one frame
//	frame_%04d.png          a file for each frame, counted from 0, and the audio in frame.wav
//	audio.wav               the audio
//
// A video's audio is saved in stereo at 48 kHz.
//
// Missing folders are made. A file appears, or replaces another, only when it is whole. It never replaces a file that
// the result was made from. A WAV or a frame replaces only what an earlier save to the same path wrote, and the frames
// that the earlier one had beyond these are removed.
func (c *Clip) SaveContext(ctx context.Context, path string) error {
	return c.SaveFiles(ctx, Files{Path: path})
}

// SaveFiles is SaveContext with the options of Files, except Count.
func (c *Clip) SaveFiles(ctx context.Context, files Files) error {
	if c == nil {
		return fault.Errorf(ErrRequest, "the Clip is nil")
	}
	if err := cmp.Or(ended(ctx), input.CheckImages(c.Frames...), c.Sound.check()); err != nil {
		return err
	}
	video := media.VideoOf(c.Frames, c.FPS, c.Sound.forMedia())
	if !files.NoParameters {
		video.Parameters = c.Parameters
	}
	return output.Save(ctx, output.Files(files), video, slices.Concat(output.Protect(c.origin.Path), c.inputs))
}

// Files says where the results of a request go.
type Files struct {
	Path string
	// Count, if above 1, is the size of a batch whose seeds count up from the request's. Its results are named
	// name_0.png and so on; for single images the number takes the place of a %d in the path, if it has one.
	Count int
	First int // the first of those numbers, or of an image sequence's
	// NoParameters leaves the settings out of the files.
	NoParameters bool
	// NoReplace refuses to replace any file, as suits a Path that the program chose and not its user.
	NoReplace bool
	// Derived is for a Path that the program made from its user's. It replaces only what an earlier such call wrote.
	Derived bool

	// Codec is "h264" or "h265" for .mp4, whose default is the first, and also "prores" for .mov, whose default that is.
	Codec string
	// Quality is from 1 to 100, for the formats that lose detail. 0 is a high one that suits the format.
	Quality int
	// BitDepth is 8 or 16 for PNG, and 8 or 10 for video. 0 is 10 for ProRes, the frames' own for PNG, and else 8.
	BitDepth int
}

// GenerateFile generates a result and saves it as Clip.SaveContext does, writing frames while later ones decode.
// It fits the request to the file as ResolveFor does.
func (p *Pipeline) GenerateFile(ctx context.Context, request Request, path string) error {
	_, err := p.GenerateFiles(ctx, request, Files{Path: path})
	return err
}

// GenerateFiles is GenerateFile for a batch, for which each stage is loaded once. It returns the paths of the results
// that it has saved, also with an error. A numbered result replaces only what an earlier call with the same Path and
// First wrote.
func (p *Pipeline) GenerateFiles(ctx context.Context, request Request, files Files) (saved []string, err error) {
	j, results, err := p.resolveFiles(ctx, request, files)
	if err == nil && j.AutoDuration { // now that the files are known to be fine
		if request, err = p.ResolveDuration(ctx, j.Request); err == nil {
			j, results, err = p.resolveFiles(ctx, request, files)
		}
	}
	if err != nil {
		return nil, err
	}
	_, err = withResolved(ctx, p, []*job{j}, func() (any, error) {
		// The job's inputs now include the upscaler and the LoRA that the model has supplied.
		if err := results.Guard(p.inputsOf(j), j.Trace.file()); err != nil {
			return nil, err
		}
		graphs, err := p.compileAll(j, p.newPreloader(ctx, j))
		if err != nil {
			return nil, err
		}
		latents, err := p.sample(ctx, j, graphs, len(results.Unsaved()))
		if err != nil {
			return nil, err
		}
		return nil, p.decodeTo(ctx, j, graphs.decoders, latents, results, files)
	})
	return results.Saved(), withUnsavedPaths(err, results)
}

// DecodeFile is Decode that saves the result as GenerateFile does.
func (p *Pipeline) DecodeFile(ctx context.Context, request Request, latents *Latents, path string) error {
	return p.DecodeFiles(ctx, request, latents, Files{Path: path})
}

// DecodeFiles is DecodeFile with the options of Files, except Count. It finishes one of an UnfinishedError's results.
func (p *Pipeline) DecodeFiles(ctx context.Context, request Request, latents *Latents, files Files) error {
	files.Count = 1
	_, err := withLatents(ctx, p, request, latents, func(j *job) (any, error) {
		if _, err := j.fitTo(ctx, files); err != nil {
			return nil, err
		}
		results, err := p.prepareResults(ctx, j, files, latents.inputs)
		if err != nil {
			return nil, err
		}
		decoders, err := p.compileDecoders(j)
		if err != nil {
			return nil, err
		}
		err = p.decodeTo(ctx, j, decoders, []*Latents{latents}, results, files)
		return nil, withUnsavedPaths(err, results)
	})
	return err
}

// decodeTo decodes the latents of a batch, and saves each result while it decodes.
func (p *Pipeline) decodeTo(ctx context.Context, j *job, decoders decoderGraphs, latents []*Latents, results *output.Results, files Files) error {
	return p.decodeBatch(ctx, j, decoders, latents, func(item int, audio *Sound, decode decodeFunc) error {
		parameters := ""
		if !files.NoParameters {
			parameters = p.decodedParameters(latents[item])
		}
		return results.SaveNext(ctx, audio.forMedia(), parameters, decode)
	})
}

// withUnsavedPaths tells an UnfinishedError where its latents were to be saved.
func withUnsavedPaths(err error, results *output.Results) error {
	if unfinished, ok := errors.AsType[*UnfinishedError](err); ok {
		unsaved := results.Unsaved()
		unfinished.Paths = unsaved[:min(len(unsaved), len(unfinished.Latents))]
	}
	return err
}

// CheckOutput says whether reel can write that kind of file at the path. It needs no model, and so no download.
func CheckOutput(ctx context.Context, path string) error { return Files{Path: path}.Check(ctx) }

// Check is CheckOutput with the codec, quality and depth.
func (f Files) Check(ctx context.Context) error {
	if err := ended(ctx); err != nil {
		return err
	}
	return output.Files(f).Check(ctx)
}

// fitTo has a request decode what the files hold, and says what kind they are.
func (r *Request) fitTo(ctx context.Context, files Files) (media.Kind, error) {
	parsed, err := output.Files(files).Parse(ctx)
	if err != nil {
		return 0, err
	}
	r.NoFrames = r.NoFrames || parsed.Kind == media.KindAudio
	r.DeepColor = r.DeepColor || parsed.IsDeep()
	return parsed.Kind, nil
}

// ResolveFor is Resolve for a result that is to be saved at a path. It checks that saving will work, before the
// costly part, and fits the request to the file: one frame by default for an image, no frames for a WAV.
func (p *Pipeline) ResolveFor(ctx context.Context, request Request, path string) (Request, error) {
	return p.ResolveForFiles(ctx, request, Files{Path: path})
}

// ResolveForFiles is ResolveFor for the files of GenerateFiles.
func (p *Pipeline) ResolveForFiles(ctx context.Context, request Request, files Files) (Request, error) {
	j, _, err := p.resolveFiles(ctx, request, files)
	if err != nil {
		return Request{}, err
	}
	return j.Request, nil
}

func (p *Pipeline) resolveFiles(ctx context.Context, request Request, files Files) (*job, *output.Results, error) {
	if err := ended(ctx); err != nil {
		return nil, nil, err
	}
	kind, err := request.fitTo(ctx, files)
	if err != nil {
		return nil, nil, err
	}
	if kind == media.KindImage && request.Frames == 0 && request.Duration == 0 {
		request.Frames = 1
	}
	j, err := p.resolve(request)
	if err != nil {
		return nil, nil, err
	}
	if err := p.checkNeededInputs(j, len(j.inputs)); err != nil {
		return nil, nil, err
	}
	results, err := p.prepareResults(ctx, j, files, nil)
	if err != nil {
		return nil, nil, err
	}
	if results.Notice != "" {
		j.noticef("%s", results.Notice)
	}
	return j, results, nil
}

// prepareResults checks that a job's results and its trace can be written, and replace none of its inputs or the others.
func (p *Pipeline) prepareResults(ctx context.Context, j *job, files Files, others output.Protected) (*output.Results, error) {
	protected := slices.Concat(others, p.inputsOf(j))
	results, err := output.Prepare(ctx, output.Files(files), j.contents(), protected)
	if err != nil {
		return nil, err
	}
	return results, results.Guard(protected, j.Trace.file())
}

// contents describes a job's result.
func (j *job) contents() media.Contents {
	size := j.outputSize()
	contents := media.Contents{Frames: size.Frames, Width: size.Width, Height: size.Height, FPS: size.FPS, Audio: !j.NoSound}
	if j.NoFrames {
		contents.Frames = 0
	}
	return contents
}

// Outline is what a request's result will be like.
type Outline struct {
	Width, Height, Frames int // Frames is 0 for audio alone
	FPS, Seconds          float64
	HasSound              bool
	// Overlap is the number of its first frames that repeat the end of Request.Continue.
	Overlap int
}

// Outline resolves a request, and describes its result.
func (p *Pipeline) Outline(request Request) (Outline, error) {
	j, err := p.resolve(request)
	if err != nil {
		return Outline{}, err
	}
	c := j.contents()
	return Outline{
		Width: c.Width, Height: c.Height, Frames: c.Frames, FPS: c.FPS, Seconds: float64(j.outputSize().Frames) / c.FPS,
		HasSound: c.Audio, Overlap: p.continuedFrames(j),
	}, nil
}

// inputsOf lists the files that a job reads: the model's, the LoRAs and the input media.
func (p *Pipeline) inputsOf(j *job) output.Protected {
	return output.Protect(slices.Concat(p.describeFiles(j).Reads(), j.OtherInputs)...)
}

// CheckInputs is an ErrOutput if writing at one of the paths would replace a file that the request reads, or one of the
// model's. GenerateFiles and the Save methods check this themselves; it is for programs that write or move files.
func (p *Pipeline) CheckInputs(request Request, paths ...string) error {
	j, err := p.resolve(request)
	if err != nil {
		return err
	}
	return p.inputsOf(j).Check(paths...)
}

// PreviewFile returns a Request.OnPreview that keeps an image file up to date, and the file's path. For the path "" that
// is preview.png, or preview-2.png and so on if a file of that name is an input or no preview.
func (p *Pipeline) PreviewFile(ctx context.Context, request Request, path string) (save func(image.Image) error, _ string, _ error) {
	if err := ended(ctx); err != nil {
		return nil, "", err
	}
	j, err := p.resolve(request)
	if err != nil {
		return nil, "", err
	}
	preview, err := output.NewPreview(ctx, path, j.contents(), p.inputsOf(j))
	if err != nil {
		return nil, "", err
	}
	save = func(m image.Image) error {
		if err := cmp.Or(ctx.Err(), input.CheckImages(m)); err != nil {
			return err
		}
		return preview.Save(ctx, m)
	}
	return save, preview.Path, nil
}

// Film is videos that play one after the other, at the size and the frame rate of the first.
type Film struct {
	Shots  []Shot
	Notice func(string) // unless nil, it hears of each shot that is fitted to the first
}

// Shot is a video's file, or a folder or pattern of frames.
type Shot struct {
	Path string
	// Overlap is the number of first frames to drop. By default they are those that reel's settings in the file say it
	// took over from the video that it continues.
	Overlap *int
	FPS     float64 // of frames, which have no rate of their own; by default that of their settings, or 24
}

// Save joins the shots, and saves them as Clip.SaveFiles does. It holds the audio in memory, but only a few frames.
// Reading a video's file needs ffmpeg.
func (f Film) Save(ctx context.Context, files Files) error {
	if len(f.Shots) == 0 {
		return fault.Errorf(ErrRequest, "the film has no shots")
	}
	shots := make([]film.Shot, len(f.Shots))
	for i, shot := range f.Shots {
		shots[i] = film.Shot(shot)
	}
	return saveAssembly(ctx, files, f.Notice, func(reader media.Reader, deep bool) (*film.Assembly, error) {
		return film.Join(ctx, reader, shots, deep)
	})
}

// MaxSheetCells is the most cells of a Sheet.
const MaxSheetCells = 100

// Sheet is a contact sheet: images or videos side by side, each under its label. A sheet of videos is a silent video.
type Sheet struct {
	Cells   []SheetCell // row after row
	Columns int         // by default about as many as rows
}

// SheetCell is a file on a Sheet. Its label may have several lines.
type SheetCell struct{ Path, Label string }

// Save draws the sheet, and saves it as Clip.SaveFiles does. All cells shrink alike if it would be over 8192 pixels
// wide or high, or as a video over 3840x2160.
func (s Sheet) Save(ctx context.Context, files Files) error {
	if len(s.Cells) == 0 || len(s.Cells) > MaxSheetCells || s.Columns < 0 {
		return fault.Errorf(ErrRequest, "the sheet has %d cells in %d columns; use 1 to %d cells", len(s.Cells), s.Columns, MaxSheetCells)
	}
	cells := make([]film.Cell, len(s.Cells))
	for i, cell := range s.Cells {
		cells[i] = film.Cell(cell)
	}
	return saveAssembly(ctx, files, nil, func(reader media.Reader, _ bool) (*film.Assembly, error) {
		return film.Sheet(ctx, reader, cells, s.Columns)
	})
}

func saveAssembly(ctx context.Context, files Files, notice func(string), assemble func(reader media.Reader, deep bool) (*film.Assembly, error)) error {
	reader, err := new(InputReader).next(ctx)
	if err != nil {
		return err
	}
	parsed, err := output.Files(files).Parse(ctx)
	if err != nil {
		return err
	}
	assembly, err := assemble(media.Reader{MaxBytes: reader.MaxBytes}, parsed.IsDeep())
	if err != nil {
		return err
	}
	defer assembly.Close()
	for _, text := range assembly.Notices {
		if notice != nil {
			notice(text)
		}
	}
	return output.Save(ctx, output.Files(files), assembly.Video, output.Protect(assembly.Inputs...))
}

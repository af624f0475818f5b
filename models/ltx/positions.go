package ltx

import "github.com/reel/reel/models"

// setRoPE fills in the RoPE tables of both streams.
func (t *transformer) setRoPE(size models.Size, appended []segment, shared *[2]streamConditioning) {
	seconds, y, x := videoPositions(size, appended)
	audioSeconds := audioPositions(size)

	s := &t.settings
	videoAttention := &t.Blocks[0].Video.SelfAttention
	audioAttention := &t.Blocks[0].Audio.SelfAttention
	videoHeads, audioHeads := videoAttention.headCount(), audioAttention.headCount()
	shared[video].selfRoPE = newRoPE(videoAttention.QueryNorm.Len(), videoHeads, s.Theta, s.VideoMaxPos[:], seconds, y, x)
	shared[audio].selfRoPE = newRoPE(audioAttention.QueryNorm.Len(), audioHeads, s.Theta, s.AudioMaxPos[:], audioSeconds)

	// Each stream's tables have that stream's number of heads, also in the cross-attention between the streams.
	crossWidth := t.Blocks[0].Video.CrossAttention.QueryNorm.Len()
	crossMaxPos := []float32{max(s.VideoMaxPos[0], s.AudioMaxPos[0])}
	shared[video].crossRoPE = newRoPE(crossWidth, videoHeads, s.Theta, crossMaxPos, seconds)
	shared[audio].crossRoPE = newRoPE(crossWidth, audioHeads, s.Theta, crossMaxPos, audioSeconds)
}

// segment is a run of video tokens, and where it lies in the video: the video itself, a keyframe or a control video.
type segment struct {
	size  models.Size
	start int // the frame
	scale models.Control
}

var fullScale = models.Control{Downscale: 1, TemporalScale: 1}

// videoPositions returns the center of each video token, in seconds and in pixels. The appended tokens come last.
func videoPositions(size models.Size, appended []segment) (seconds, y, x []float32) {
	fps := float32(size.FPS)
	for _, s := range append([]segment{{size: size, scale: fullScale}}, appended...) {
		frames, rows, columns := latentGrid(s.size)
		side, stride := pixelRatio*s.scale.Downscale, frameRatio*s.scale.TemporalScale
		for frame := range frames { // the first latent frame covers one video frame, and each later one a stride
			start, end := s.start+max(0, (frame-1)*stride+1), s.start+frame*stride+1
			for i := range rows * columns {
				seconds = append(seconds, (float32(start)/fps+float32(end)/fps)/2)
				y = append(y, float32(i/columns*side+side/2))
				x = append(x, float32(i%columns*side+side/2))
			}
		}
	}
	return seconds, y, x
}

// audioPositions returns the center of each audio token in seconds. The first token covers one mel frame of 10 ms,
// and each later one four.
func audioPositions(size models.Size) (seconds []float32) {
	for token := range audioTokens(size) {
		start, end := max(0, 4*token-3), 4*token+1
		seconds = append(seconds, (float32(start)/100+float32(end)/100)/2)
	}
	return seconds
}

package ltx

import "github.com/reel/reel/models"

// rotations places each token at the middle of the seconds and pixels that it covers.
func (t *transformer) rotations(size models.Size, keyframes []int, shared *[2]conditions) {
	frames, rows, columns := latentGrid(size)
	fps := float32(size.FPS)
	var seconds, y, x, audioSeconds []float32
	addFrame := func(start, end int) {
		for cell := range rows * columns {
			seconds = append(seconds, (float32(start)/fps+float32(end)/fps)/2)
			y = append(y, float32(cell/columns*pixelRatio+pixelRatio/2))
			x = append(x, float32(cell%columns*pixelRatio+pixelRatio/2))
		}
	}
	for frame := range frames { // the first stands for one picture, the others for eight
		addFrame(max(0, (frame-1)*frameRatio+1), frame*frameRatio+1)
	}
	for _, frame := range keyframes {
		addFrame(frame, frame+1)
	}
	for token := range audioTokens(size) { // likewise one mel frame of 10 ms, then four
		audioSeconds = append(audioSeconds, (float32(max(0, 4*token-3))/100+float32(4*token+1)/100)/2)
	}

	s, first := &t.settings, &t.Blocks[0]
	crossWidth, crossEnds := first.Video.Cross.QueryGain.Len(), []float32{max(s.VideoEnds[0], s.AudioEnds[0])}
	// A stream's rotations have its own number of heads, also where the streams meet.
	videoHeads, audioHeads := first.Video.Self.headCount(), first.Audio.Self.headCount()
	shared[video].selfRope = newRope(first.Video.Self.QueryGain.Len(), videoHeads, s.Theta, s.VideoEnds[:], seconds, y, x)
	shared[audio].selfRope = newRope(first.Audio.Self.QueryGain.Len(), audioHeads, s.Theta, s.AudioEnds[:], audioSeconds)
	shared[video].timeRope = newRope(crossWidth, videoHeads, s.Theta, crossEnds, seconds)
	shared[audio].timeRope = newRope(crossWidth, audioHeads, s.Theta, crossEnds, audioSeconds)
}

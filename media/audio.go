package media

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"math/bits"
	"time"
)

// Audio is interleaved samples from -1 to 1.
type Audio struct {
	Rate, Channels int
	Samples        []float32
	Speakers       uint32 // the channel mask, as WAV has it, or 0
}

// Audio reads the start of a file's audio, at its own rate and with its own channels. All but plain WAV needs ffmpeg.
func (r Reader) Audio(ctx context.Context, path string, atMost time.Duration) (*Audio, error) {
	return withFile(path, func(file span) (*Audio, error) {
		audio, err := r.readWAV(bufio.NewReaderSize(file, 1<<16), atMost)
		if errors.Is(err, errNotPlainWAV) {
			audio, err = r.decodeAudio(ctx, atMost, localInput(path))
		}
		if errors.Is(err, errNoStream) || err == nil && len(audio.Samples) == 0 {
			return nil, errors.New("it holds no audio")
		}
		return audio, err
	})
}

// decodeSound has ffmpeg decode the first audio of its input.
func (r Reader) decodeAudio(ctx context.Context, atMost time.Duration, args []string) (audio *Audio, err error) {
	args = append(args, words("-map 0:a:0 -t %f -map_metadata -1 -c:a pcm_f32le -f wav pipe:1", atMost.Seconds()+1)...)
	err = readFFmpeg(ctx, args, func(wav io.Reader) (err error) {
		audio, err = r.readWAV(wav, atMost)
		return err
	})
	return audio, err
}

const halfPower = math.Sqrt2 / 2

// speakerGains are left and right for each bit of a channel mask, after ITU-R BS.775: the LFE channel is dropped.
var speakerGains = [...][2]float32{
	{1, 0}, {0, 1}, {halfPower, halfPower}, {0, 0}, // front left, right and center; LFE
	{halfPower, 0}, {0, halfPower}, {1, 0}, {0, 1}, {0.5, 0.5}, // back; beside the center; back center
	{halfPower, 0}, {0, halfPower}, // sides
	{0.5, 0.5}, {halfPower, 0}, {0.5, 0.5}, {0, halfPower}, // top center; top front left, center and right
	{0.5, 0}, {halfPower / 2, halfPower / 2}, {0, 0.5}, // top back left, center and right
}

// usualSpeakers are the masks of 3.0, quadraphonic, 5.0, 5.1, 6.1 and 7.1.
var usualSpeakers = map[int]uint32{3: 0x7, 4: 0x33, 5: 0x37, 6: 0x3f, 7: 0x70f, 8: 0x63f}

const stereoSpeakers = 0x3

// NeedsDownmix reports whether there are other channels than one, or left and right.
func (s *Audio) NeedsDownmix() bool {
	const lfeOrCenter = 0xc
	return s.Channels > 2 || s.Channels == 2 && s.Speakers&stereoSpeakers != stereoSpeakers && s.Speakers&lfeOrCenter != 0
}

// Stereo duplicates mono, and downmixes other layouts by their channel mask, with gains that cannot clip. It returns
// stereo unchanged.
func (s *Audio) Stereo() *Audio {
	if s.Channels == 2 && !s.NeedsDownmix() {
		return s
	}
	// The channels take the mask's bits from the lowest up. As WAV specifies, bits may be left over, and so may channels.
	speakers := s.Speakers & (1<<len(speakerGains) - 1)
	if speakers == 0 || s.Channels == 1 {
		speakers = usualSpeakers[s.Channels]
	}
	gains := make([][2]float32, s.Channels)
	var sums [2]float32
	for i := range gains {
		gains[i] = [2]float32{0.5, 0.5} // for a channel with no known place
		if place := bits.TrailingZeros32(speakers); place < len(speakerGains) {
			gains[i] = speakerGains[place]
		}
		speakers &= speakers - 1
		sums[0] += gains[i][0]
		sums[1] += gains[i][1]
	}
	mixed := make([]float32, len(s.Samples)/s.Channels*2)
	for i := range mixed {
		for channel, v := range s.Samples[i/2*s.Channels:][:s.Channels] {
			mixed[i] += v * gains[channel][i%2] / max(sums[0], sums[1])
		}
	}
	return &Audio{Rate: s.Rate, Channels: 2, Samples: mixed}
}

// ForVideo is the audio in stereo at VideoRate. It is resampled for listening, with a far steeper filter than a model's.
func (s *Audio) ForVideo() *Audio { return s.Stereo().resampled(VideoRate, 48, 0.96) }

// Resampled uses a sinc under a Hann window, with torchaudio's defaults. Audio at that rate is returned unchanged.
func (s *Audio) Resampled(rate int) *Audio { return s.resampled(rate, 6, 0.99) }

func (s *Audio) resampled(rate int, zeroCrossings, rollOff float64) *Audio {
	if rate == s.Rate {
		return s
	}
	from, to := int64(s.Rate), int64(rate)
	length := len(s.Samples) / s.Channels
	cutOff := rollOff * float64(min(from, to)) / float64(from) // as a fraction of the source's Nyquist frequency
	reach := int(zeroCrossings/cutOff) + 1                     // in the source's samples
	// Each filter is for one position between two samples. Rates with no common factor have too many to keep them all.
	const maxWeights = 1 << 18
	filters := map[int64][]float32{}
	out := make([]float32, int((int64(length)*to+from-1)/from)*s.Channels)
	for j := range len(out) / s.Channels {
		first, phase := int(int64(j)*from/to)-reach, int64(j)*from%to
		filter := filters[phase]
		if filter == nil {
			filter = make([]float32, 2*reach+1)
			for tap := range filter {
				if x := (float64(tap-reach) - float64(phase)/float64(to)) * cutOff; math.Abs(x) <= zeroCrossings {
					window := math.Cos(x * math.Pi / (2 * zeroCrossings))
					filter[tap] = float32(cutOff * sinc(x) * window * window)
				}
			}
			if len(filters)*len(filter) < maxWeights {
				filters[phase] = filter
			}
		}
		sums := out[j*s.Channels:]
		for i := max(first, 0); i < min(first+len(filter), length); i++ {
			for channel, v := range s.Samples[i*s.Channels:][:s.Channels] {
				sums[channel] += filter[i-first] * v
			}
		}
	}
	return &Audio{Rate: rate, Channels: s.Channels, Samples: out, Speakers: s.Speakers}
}

// pcm16 has the scale of readWAV, so that 16-bit audio is written as it was read.
func (s *Audio) pcm16() []int16 {
	pcm := make([]int16, len(s.Samples))
	for i, v := range s.Samples {
		pcm[i] = int16(min(max(math.Round(float64(v)*(1<<15)), -math.MaxInt16), math.MaxInt16))
	}
	return pcm
}

package chunked

import (
	"cmp"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// PerFrame makes a stage of a function that treats each frame on its own: an activation, a norm over channels,
// spatial attention or resampling, or an upsampling that turns every frame into several.
func PerFrame(f func(*ggml.Tensor) *ggml.Tensor) Stage {
	return func(x *ggml.Tensor, _ bool) *ggml.Tensor {
		if x == nil {
			return nil
		}
		return f(x)
	}
}

// Conv is conv.Forward with the window that the whole video would have. Its padding in time applies only at the
// video's two ends, and a causal convolution has none after. Between chunks, it caches the input frames that later
// outputs still read. Neither the stride nor the padding after may pass the kernel's extent in time.
func Conv(conv *nn.Conv, window ggml.Window) Stage {
	extent := 1 // input frames that one output frame reads
	if len(conv.Weight.Shape) == 5 {
		extent += (conv.Weight.Dim(2) - 1) * max(window.Dilation[0], 1)
	}
	stride := max(window.Stride[0], 1)
	conv.Weight.Require(stride <= extent && window.After[0] < extent,
		"a kernel of %v is too short in time for its stride or padding", conv.Weight.Shape)

	var cache *ggml.Tensor
	padBefore := window.Before[0] // the padding that later outputs still read
	return func(x *ggml.Tensor, last bool) *ggml.Tensor {
		if x != nil {
			x = x.Autocast()
		}
		x = concat(cache, x)
		if x == nil {
			return nil
		}
		chunkWindow := window
		chunkWindow.Before[0] = padBefore
		if !last {
			chunkWindow.After[0] = 0
		}
		padded := padBefore + x.Dim(0) + chunkWindow.After[0]
		outputs := 0
		if padded >= extent {
			outputs = (padded-extent)/stride + 1
		}
		if !last {
			consumed := outputs * stride
			cache = cacheFrom(x, max(consumed-padBefore, 0))
			padBefore = max(padBefore-consumed, 0)
		}
		if outputs == 0 {
			return nil
		}
		return conv.Forward(x, chunkWindow)
	}
}

// Residual adds the outputs of two stages that get the same input. Whichever runs ahead is cached until the other
// catches up. Over the whole video, both must return the same shape.
func Residual(branch, shortcut Stage) Stage {
	var branchCache, shortcutCache *ggml.Tensor
	return func(x *ggml.Tensor, last bool) *ggml.Tensor {
		branchCache = concat(branchCache, branch(x, last))
		shortcutCache = concat(shortcutCache, shortcut(x, last))
		branchFrames, shortcutFrames := frameCount(branchCache), frameCount(shortcutCache)
		if last && branchFrames != shortcutFrames {
			cmp.Or(branchCache, shortcutCache).Require(false,
				"a residual branch ends with %d frames, and its shortcut with %d", branchFrames, shortcutFrames)
		}
		ready := min(branchFrames, shortcutFrames)
		if ready == 0 {
			return nil
		}
		y := branchCache.Slice(0, 0, ready)
		branchCache = cacheFrom(branchCache, ready)
		skip := shortcutCache.Slice(0, 0, ready)
		shortcutCache = cacheFrom(shortcutCache, ready)
		return y.RequireShape(skip.Shape...).Add(skip)
	}
}

// DropFirst removes the video's first n frames.
func DropFirst(n int) Stage {
	return func(x *ggml.Tensor, _ bool) *ggml.Tensor {
		dropped := min(n, frameCount(x))
		n -= dropped
		if dropped == frameCount(x) {
			return nil
		}
		return x.Slice(0, dropped, x.Dim(0))
	}
}

// OnFirst applies f to the first chunk only. It suits padding the start of the video, with Pad or PadEdge.
func OnFirst(f func(*ggml.Tensor) *ggml.Tensor) Stage {
	done := false
	return func(x *ggml.Tensor, _ bool) *ggml.Tensor {
		if done || x == nil {
			return x
		}
		done = true
		return f(x)
	}
}

// KeepFirst returns the video's first frame unchanged, followed by the output of rest. That is how some VAEs keep
// the first frame out of their temporal resampling. rest gets every frame, the first included, unless it starts
// with DropFirst.
func KeepFirst(rest Stage) Stage {
	done := false
	return func(x *ggml.Tensor, last bool) *ggml.Tensor {
		y := rest(x, last)
		if done || x == nil {
			return y
		}
		done = true
		return concat(x.Slice(0, 0, 1), y)
	}
}

// PerGroup makes a stage of a function that treats each group of n consecutive frames on its own, such as temporal
// pooling or space-to-depth. f gets only whole groups, and the video must end with one.
func PerGroup(n int, f func(*ggml.Tensor) *ggml.Tensor) Stage {
	var cache *ggml.Tensor
	return func(x *ggml.Tensor, last bool) *ggml.Tensor {
		x = concat(cache, x)
		if x == nil {
			return nil
		}
		ready := x.Dim(0) / n * n
		x.Require(!last || ready == x.Dim(0), "the video does not end with a whole group of %d frames", n)
		cache = cacheFrom(x, ready)
		if ready == 0 {
			return nil
		}
		return f(x.Slice(0, 0, ready))
	}
}

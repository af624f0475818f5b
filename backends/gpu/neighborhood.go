package gpu

import (
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// neighborhoodArgs also counts the tiles of queries, over all heads.
func (l *launcher) neighborhoodArgs(in *compiler.Instr) (args shaders.Args, tiles int) {
	queries, n := in.In[0].Shape, in.Attr.Neighborhood
	args = l.args(in)
	args.Heads = int32(queries[3])
	args.OutputSize = int4(queries[:3])
	args.InputSize = int4(in.In[1].Shape[:3])
	args.KernelSize = int4(n.Window[:])
	args.Before = int4(n.Origin[:])
	tiles = queries[3]
	for axis, size := range compiler.NeighborhoodTile {
		tiles *= ceilDiv(queries[axis], size)
	}
	return args, tiles
}

func (l *launcher) matchMatrixNeighborhood(in *compiler.Instr) bool {
	return l.onMatrixHardware(in) && l.Matrix.Neighborhood != nil
}

func (l *launcher) matrixNeighborhood(in *compiler.Instr) []Launch {
	args, tiles := l.neighborhoodArgs(in)
	return l.matrixLaunch(in, l.Matrix.Neighborhood, args, tiles)
}

func (l *launcher) portableNeighborhood(in *compiler.Instr) []Launch {
	args, tiles := l.neighborhoodArgs(in)
	return launch(shaders.Neighborhood, args, tiles)
}

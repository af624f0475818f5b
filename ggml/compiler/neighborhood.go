package compiler

// NeighborhoodTile is the frames, rows and columns of queries that GPU kernels take together. An OpNeighborhood is cut
// only into whole tiles.
var NeighborhoodTile = [3]int{4, 4, 8}

// cutNeighborhood keeps a range of the queries along an axis, and the keys and values that their windows cover.
func (in *Instr) cutNeighborhood(axis, start, end int) {
	n, keys := &in.Attr.Neighborhood, in.In[1].Shape[axis]
	first, last := n.Start(axis, start, keys), n.Start(axis, end-1, keys)+n.Window[axis]
	in.In[0] = in.In[0].between(axis, start, end)
	in.In[1] = in.In[1].between(axis, first, last)
	in.In[2] = in.In[2].between(axis, first, last)
	n.Origin[axis] += start - first
}

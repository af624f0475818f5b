package media

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"image"
	"maps"
	"slices"
)

// This file parses HEIF (ISO/IEC 23008-12), the container of HEIC and AVIF.

// heifImage is the primary image of a file.
type heifImage struct {
	color, alpha  *heifLayer // alpha is nil if there is none
	premultiplied bool
	crop          image.Rectangle
	orientation   int64 // as EXIF numbers it; applied after the crop
	profile       []byte
	cicp          cicp
}

// heifLayer is a grid of coded tiles, in rows. A plain image has one.
type heifLayer struct {
	codec          string // "hvc1" or "av01"
	size, tileSize image.Point
	columns        int
	tiles          []*heifItem
	nclx           []byte // primaries, transfer and matrix in 16 bits each, and the range; nil if the file has none
}

type heifItem struct {
	kind       string
	extents    []span
	cutOff     bool // the file ends before an extent does
	properties []heifProperty
	references map[string][]*heifItem
}

type heifProperty struct {
	name string
	data []byte
}

var errHEIF = errors.New("its items do not fit together")

// boxReader takes big-endian fields from a box. Past the end it gives zeros.
type boxReader []byte

func (r *boxReader) take(n int) []byte {
	n = min(n, len(*r))
	field := (*r)[:n]
	*r = (*r)[n:]
	return field
}

func (r *boxReader) number(bytes int) (v int64) {
	for _, b := range r.take(bytes) {
		v = v<<8 | int64(b)
	}
	return v
}

// fullBox reads a box that starts with a version and flags. idBytes is the size of an item's ID: 2, or 4 from the
// version wideFrom on.
func fullBox(box span, wideFrom int64) (r boxReader, version, flags int64, idBytes int) {
	r = peek(box, 0, box.Size())
	version = r.number(1)
	flags = r.number(3)
	idBytes = 2
	if version >= wideFrom {
		idBytes = 4
	}
	return r, version, flags, idBytes
}

func parseHEIF(file span) (*heifImage, error) {
	meta := after(find(mp4Boxes(file), "meta"), 4)
	items := heifItems(meta)
	locateItems(items, file, meta)
	addProperties(items, find(mp4Boxes(meta), "iprp"))
	addReferences(items, find(mp4Boxes(meta), "iref"))
	r, _, _, idBytes := fullBox(find(mp4Boxes(meta), "pitm"), 1)
	primary := items[r.number(idBytes)]
	if primary == nil {
		return nil, errors.New("it has no primary image")
	}
	layer, err := primary.layer()
	if err != nil {
		return nil, err
	}
	h := &heifImage{color: layer, premultiplied: primary.references["prem"] != nil}
	if layer.nclx != nil {
		h.cicp = cicp{layer.nclx[1], layer.nclx[3]}
	}
	for _, item := range []*heifItem{layer.tiles[0], primary} {
		for _, kind := range []string{"rICC", "prof"} {
			if profile := item.property("colr", kind); profile != nil {
				h.profile = profile
			}
		}
	}
	h.crop, h.orientation = primary.geometry(layer.size)
	if h.crop.Empty() {
		return nil, errHEIF
	}
	for _, id := range slices.Sorted(maps.Keys(items)) {
		if items[id].isAlphaOf(primary) {
			h.alpha, err = items[id].layer()
			break
		}
	}
	return h, err
}

func heifItems(meta span) map[int64]*heifItem {
	const maxItems = 1 << 14
	items := map[int64]*heifItem{}
	list := find(mp4Boxes(meta), "iinf")
	_, _, _, countBytes := fullBox(cut(list, 0, 4), 1)
	for _, entry := range mp4Boxes(after(list, int64(4+countBytes))) {
		r, _, _, idBytes := fullBox(entry, 3)
		id := r.number(idBytes)
		r.take(2) // the protection index
		items[id] = &heifItem{kind: string(r.take(4)), references: map[string][]*heifItem{}}
		if len(items) == maxItems {
			break
		}
	}
	return items
}

func locateItems(items map[int64]*heifItem, file, meta span) {
	const maxExtents = 256
	inline := find(mp4Boxes(meta), "idat")
	r, version, _, idBytes := fullBox(find(mp4Boxes(meta), "iloc"), 2)
	sizes := int(r.number(2))
	offsetBytes, lengthBytes, baseBytes, indexBytes := sizes>>12, sizes>>8&15, sizes>>4&15, sizes&15
	if version == 0 {
		indexBytes = 0
	}
	for count := r.number(idBytes); count > 0 && len(r) > 0; count-- {
		item := items[r.number(idBytes)]
		source := file
		if version > 0 {
			constructionMethod := r.number(2) & 15
			if constructionMethod == 1 {
				source = inline
			}
		}
		r.take(2) // the data reference
		base := r.number(baseBytes)
		var extents []span
		cutOff := false
		for range min(r.number(2), maxExtents) {
			r.take(indexBytes)
			offset := r.number(offsetBytes)
			length := r.number(lengthBytes)
			extent := cut(source, base+offset, cmp.Or(length, source.Size()))
			extents = append(extents, extent)
			cutOff = cutOff || extent.Size() < length
		}
		if item != nil {
			item.extents, item.cutOff = extents, cutOff
		}
	}
}

func addProperties(items map[int64]*heifItem, iprp span) {
	var all []heifProperty
	for name, box := range mp4Boxes(find(mp4Boxes(iprp), "ipco")) {
		all = append(all, heifProperty{name, peek(box, 0, maxProfileBytes)})
	}
	for name, box := range mp4Boxes(iprp) {
		if name != "ipma" {
			continue
		}
		r, _, flags, idBytes := fullBox(box, 1)
		indexBytes := 1 + int(flags&1)
		for count := r.number(4); count > 0 && len(r) > 0; count-- {
			item := items[r.number(idBytes)]
			for range r.number(1) {
				index := r.number(indexBytes) & (1<<(8*indexBytes-1) - 1) // from 1; the top bit says "essential"
				if item != nil && index >= 1 && index <= int64(len(all)) {
					item.properties = append(item.properties, all[index-1])
				}
			}
		}
	}
}

func addReferences(items map[int64]*heifItem, iref span) {
	_, _, _, idBytes := fullBox(cut(iref, 0, 4), 1)
	for name, box := range mp4Boxes(after(iref, 4)) {
		r := boxReader(peek(box, 0, box.Size()))
		from := items[r.number(idBytes)]
		for count := r.number(2); count > 0 && len(r) > 0; count-- {
			to := items[r.number(idBytes)]
			if from != nil && to != nil {
				from.references[name] = append(from.references[name], to)
			}
		}
	}
}

// property is the rest of the first property that has the name and starts with the prefix, or nil.
func (item *heifItem) property(name, prefix string) boxReader {
	for _, p := range item.properties {
		if rest, ok := bytes.CutPrefix(p.data, []byte(prefix)); ok && p.name == name {
			return rest
		}
	}
	return nil
}

const versionZero = "\x00\x00\x00\x00"

func (item *heifItem) size() image.Point {
	r := item.property("ispe", versionZero)
	return image.Pt(int(r.number(4)), int(r.number(4)))
}

// isAlphaOf tells alpha from the other auxiliary images, such as depth and gain maps.
func (item *heifItem) isAlphaOf(primary *heifItem) bool {
	urn, _, _ := bytes.Cut(item.property("auxC", versionZero), []byte{0})
	isAlpha := string(urn) == "urn:mpeg:mpegB:cicp:systems:auxiliary:alpha" || string(urn) == "urn:mpeg:hevc:2015:auxid:1"
	return isAlpha && slices.Contains(item.references["auxl"], primary)
}

func (item *heifItem) layer() (*heifLayer, error) {
	l := &heifLayer{size: item.size(), columns: 1, tiles: []*heifItem{item}}
	rows := 1
	if item.kind == "grid" && len(item.extents) > 0 {
		r := boxReader(peek(item.extents[0], 2, 2))
		rows = int(r.number(1)) + 1
		l.columns = int(r.number(1)) + 1
		l.tiles = item.references["dimg"]
	}
	if len(l.tiles) != rows*l.columns {
		return nil, errHEIF
	}
	if slices.ContainsFunc(l.tiles, func(tile *heifItem) bool { return tile.cutOff }) { // which a decoder would conceal
		return nil, errors.New("it is cut off")
	}
	l.codec, l.tileSize = l.tiles[0].kind, l.tiles[0].size()
	if l.codec != "hvc1" && l.codec != "av01" {
		return nil, fmt.Errorf("its image has the coding %q", l.codec)
	}
	if err := cmp.Or(checkSize(l.size.X, l.size.Y), checkSize(l.tileSize.X, l.tileSize.Y)); err != nil {
		return nil, err
	}
	if l.columns != (l.size.X-1)/l.tileSize.X+1 || rows != (l.size.Y-1)/l.tileSize.Y+1 {
		return nil, errHEIF
	}
	for _, holder := range []*heifItem{l.tiles[0], item} {
		if nclx := holder.property("colr", "nclx"); len(nclx) >= 7 {
			l.nclx = nclx
		}
	}
	return l, nil
}

// geometry reads the clean aperture, the rotation and the mirror.
func (item *heifItem) geometry(size image.Point) (crop image.Rectangle, orientation int64) {
	crop = image.Rectangle{Max: size}
	var turns int64   // quarter turns counterclockwise
	mirrored := false // left and right are swapped after the turns
	for _, p := range item.properties {
		r := boxReader(p.data)
		switch p.name {
		case "clap":
			var v [4]float64 // the width and height, and the offset of the center
			for i := range v {
				v[i] = float64(int32(r.number(4))) / float64(max(r.number(4), 1))
			}
			corner := image.Pt(int((float64(size.X)-v[0])/2+v[2]), int((float64(size.Y)-v[1])/2+v[3]))
			crop = crop.Intersect(image.Rect(0, 0, int(v[0]), int(v[1])).Add(corner))
		case "irot":
			angle := r.number(1)
			if mirrored {
				angle = -angle
			}
			turns += angle
		case "imir":
			mirrored = !mirrored
			axis := r.number(1) & 1
			if axis == 0 { // top and bottom are swapped
				turns += 2
			}
		}
	}
	if mirrored {
		return crop, [4]int64{2, 7, 4, 5}[turns&3]
	}
	return crop, [4]int64{1, 8, 3, 6}[turns&3]
}

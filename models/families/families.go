// Package families is the one place where a model family is registered.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package families

import (
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/flux"
	"github.com/reel/reel/models/flux2"
	"github.com/reel/reel/models/h3"
	"github.com/reel/reel/models/krea"
	"github.com/reel/reel/models/ltx"
	"github.com/reel/reel/models/qwenimage"
	"github.com/reel/reel/models/sd"
	"github.com/reel/reel/models/wan"
	"github.com/reel/reel/models/zimage"
)

var all = []models.Family{
	ltx.Family(), ltx.Family25(), sd.Family(), zimage.Family(), h3.Family(), wan.Family(), wan.Family5B(),
	flux.Family(), flux2.Family(),
	qwenimage.Family21(), qwenimage.Family(), krea.Family(),
}

// All lists the families that reel runs. The caller must not change the list.
func All() []models.Family { return all }

// Register adds families to the list, as tests do with fake ones. It is called only from an init function.
func Register(families ...models.Family) { all = append(all, families...) }

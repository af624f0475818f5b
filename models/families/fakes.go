//go:build modeltest

package families

import "github.com/reel/reel/models/modeltest"

func init() { Register(modeltest.Families()...) }

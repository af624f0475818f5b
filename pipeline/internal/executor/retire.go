package executor

import (
	"errors"
	"slices"
)

// Retire unloads a single job's graphs whose stages are over, if the device frees memory while the next stage runs. That spares the
// process's exit the work.
func (e *Executor) Retire() (err error) {
	backend, ok := e.Backend.(interface{ FreesInBackground() bool })
	if !e.SingleJob || !ok || !backend.FreesInBackground() {
		return nil
	}
	for _, g := range e.Loaded() {
		if !slices.Contains(e.preloaded, g) {
			err = errors.Join(err, g.unload())
		}
	}
	return err
}

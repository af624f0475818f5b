package batch

import (
	"path"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/reel/reel/jobs"
)

const maxFiles = 1_000_000

// folded is equal for paths that some file system treats as the same.
func folded(path string) string { return norm.NFC.String(cases.Fold().String(path)) }

// claims has the task that makes each file, and one that needs each folder, by folded path.
type claims struct{ files, folders map[string]*task }

func newClaims() claims { return claims{files: map[string]*task{}, folders: map[string]*task{}} }

// add refuses a task whose files or folders collide with another's, or with the batch's own.
func (c *claims) add(t *task) error {
	if len(c.files)+len(t.names) > maxFiles {
		return jobs.Refusef("the batch would make over %d files; split it", maxFiles)
	}
	for folder := t.folder; folder != "."; folder = path.Dir(folder) {
		key := folded(folder)
		if key == stateName || key == resultsName {
			return jobs.Refusef("the batch keeps its records in %s; choose another name", folder)
		}
		if other := c.files[key]; other != nil {
			return jobs.Refusef("%s is a folder here, and a file of line %d; rename one", folder, other.line)
		}
		c.folders[key] = t
	}
	for _, name := range t.paths() {
		key := folded(name)
		if other := c.files[key]; other != nil {
			return jobs.Refusef("it would write %s, as would line %d (%s); give each a name of its own, by more than letter case",
				name, other.line, other.output)
		}
		if other := c.folders[key]; other != nil {
			return jobs.Refusef("%s is a file here, and a folder of line %d; rename one", name, other.line)
		}
		c.files[key] = t
	}
	return nil
}

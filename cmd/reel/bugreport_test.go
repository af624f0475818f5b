package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func TestDriversMessagesLoseWhatIsPersonal(t *testing.T) {
	folders, names := []string{`C:\Users\Ann Lee`, "/"}, []string{"ann", "desk-7", "José", ""}
	for text, want := range map[string]string{
		"error: /home/ann/.cache/pocl/x.cl:3:9: no such name":     "error: [path]:3:9: no such name",
		`"C:\Users\Ann Lee\AppData\Local\Temp\a.cl", line 7`:      `"[path]", line 7`,
		`open \\nas\share\x or d:/work/y (~/lib/z.so)`:            "open [path] or [path] ([path])",
		"GPU-1b2c3d4e-0000-4a4a-9f9f-0123456789ab is lost":        "GPU-[id] is lost",
		"uuid 1B2C3D4E00004A4A9F9F0123456789AB, Serial: 13219004": "uuid [id], [id]",
		"built by Ann@desk-7 for JOSÉ":                            "built by [name]@[name] for [name]",
		"cannot run on linux/amd64 at 9 TFLOP/s, 10de:2330 (0x1)": "cannot run on linux/amd64 at 9 TFLOP/s, 10de:2330 (0x1)",
	} {
		if got := anonymous(text, folders, names); got != want {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestTheBugReportHasTheFactsAndNothingPersonal(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "report.txt")
	t.Setenv("USER", "annlee")
	t.Setenv("REEL_CACHE_DIR", folder)
	host := testenv.Must(os.Hostname())(t)

	// The error repeats the device's name, as a driver's might repeat anything.
	wantFailure(t, "check|--report|"+path+"|--backend|annlee "+host+" "+folder, 6, "no device named")
	report := string(testenv.Must(os.ReadFile(path))(t))
	for _, want := range []string{"version 1", "built with go", "Devices after the check", "threads", `no device named "[name] [name] [path]"`} {
		if !strings.Contains(report, want) {
			t.Errorf("%q is not in\n%s", want, report)
		}
	}
	if strings.Contains(report, "annlee") || strings.Contains(strings.ToLower(report), strings.ToLower(filepath.Base(filepath.Dir(folder)))) {
		t.Errorf("something personal is in\n%s", report)
	}

	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, stderr, code := reel(canceled, "check|--backend|cpu|--report|"+filepath.Join(path, "below a file")); code != 4 {
		t.Errorf("a report that cannot be written gave %d before the check: %s", code, stderr)
	}
}

package batch

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func ignore(string) {}

func inUTF16(text string) string {
	encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

var sameJobs = map[string]string{
	"clean.csv":      "prompt,seed,cfg-scale,output,hires\n\"a fox, \"\"red\"\"\",1234,1.5,a/b.mp4,true\nлиса café,-1,,,\n",
	"german.CSV":     "\ufeffsep=;\r\nShots for Monday;;;;\r\n;;;;\r\nPrompt;Seed;CFG Scale;Output;Hires;\r\na fox, \"red\";1.234;1,5;a\\b.mp4;TRUE;\r\n;;;;\r\nлиса café;−1",
	"excel.txt":      inUTF16("OUTPUT\tPROMPT\tSEED\tCFG_SCALE\tHIRES\r\na/b.mp4\t\"a fox, \"\"red\"\"\"\t1,234\t150%\tyes\r\n\tлиса\u00a0cafe\u0301\t-1.0\r\n"),
	"typed.csv":      "# shots\rprompt, seed, cfgScale, output, hires, Notes, #who\r\r \"a fox, \"\"red\"\"\", ١٢٣٤, １.５, a/b.mp4 , 1, late, me\r# not yet\rлиса café, -1",
	"pandas.csv":     ",prompt,seed,cfg_scale,output,hires\n0,\"a fox, \"\"red\"\"\",1234.0,1.5,a/b.mp4,True\n,prompt,seed,cfg_scale,output,hires\n1,лиса café,-1.0,,,\n",
	"clean.jsonl":    `{"prompt": "a fox, \"red\"", "seed": 1234, "cfg-scale": 1.5, "output": "a/b.mp4", "hires": true}` + "\n" + `{"prompt": "лиса café", "seed": -1}`,
	"indented.dat":   "[\r\n {\"Prompt\": \"a fox, \\\"red\\\"\",\r\n  \"Seed\": \"1234\", \"cfg scale\": \"1,5\", \"output\": \"a\\\\b.mp4\", \"hires\": 1},\r\n {},\r\n {\"prompt\": \"лиса café\", \"seed\": -1.0, \"output\": null, \"lora\": []}\r\n]",
	"fenced.ndjson":  "```json\n" + `{"id": 1, "prompt": "a fox, \"red\"", "seed": 1234, "cfg_scale": 15e-1, "output": "a/b.mp4", "hires": "on"}` + "\n\n// later\n" + `{"prompt": " лиса café", "seed": -1, "output": ""}` + "\n```",
	"with-bars.text": "prompt | seed | cfg-scale | output | hires\na fox, \"red\" | 1 234 | 1.50 | a/b.mp4 | true\nлиса café | -1\n",
}

func jobsOf(t *testing.T, name, text string) (all []jobs.Job) {
	t.Helper()
	rows, err := parseRows(name, []byte(text), ignore)
	if err != nil {
		t.Errorf("%s: %v", name, err)
	}
	for _, r := range rows {
		all = append(all, r.job)
	}
	return all
}

func TestFilesGiveTheSameJobsHoweverTheyAreSaved(t *testing.T) {
	want := []jobs.Job{
		{"prompt": {`a fox, "red"`}, "seed": {"1234"}, "cfg-scale": {"1.5"}, "output": {"a/b.mp4"}, "hires": {"true"}},
		{"prompt": {"лиса café"}, "seed": {"-1"}},
	}
	for name, text := range sameJobs {
		if got := jobsOf(t, name, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %q", name, got)
		}
	}
}

func TestPromptsStayText(t *testing.T) {
	prompts := []string{`girl, mask, model, night, rain`, `{red|green} ball; he says "hi"`, "#1 fan"}
	plain := strings.Join(prompts, "\n")
	for name, text := range map[string]string{
		"a.txt": plain, "prompts": "\ufeffPrompt\r\n# a note\r\n\r\n" + strings.Join(prompts, " \r\n\r\n"), "column.csv": "prompt\n" + plain,
	} {
		var got []string
		for _, job := range jobsOf(t, name, text) {
			got = append(got, job.Text("prompt"))
		}
		if !slices.Equal(got, prompts) {
			t.Errorf("%s gives %q", name, got)
		}
	}
}

func TestListsAndEmptyValues(t *testing.T) {
	want := []jobs.Job{{"lora": {"a:0,5", "b"}, "sigmas": {"1;0.5;0"}}}
	if got := jobsOf(t, "a.tsv", "lora\tlora\tsigmas\tnegative-prompt\na:0,5\tb\t1;0,5;0\t\n"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
	want = []jobs.Job{{"lora": {"a:0.5", "b"}, "sigmas": {"14,3,0"}, "negative-prompt": {""}}, {"sigmas": {"14, 3, 0"}}}
	text := `{"lora": ["a:0.5", "b"], "sigmas": [14, 3, 0], "negative-prompt": ""} {"sigmas": "14, 3, 0"}`
	if got := jobsOf(t, "a.json", text); !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}

var badFiles = map[string]string{
	"a.csv|title\n\nprompt,seed\n\"two\nlines\",1\nb,x": `line 6: seed is "x"; it must be a whole number`,
	"a.csv|prompt,seed\na,1.000":                        "line 2: seed is \"1.000\", whose mark may stand for thousands or for decimals",
	"a.csv|prompt;seed\na;1,23457E+11":                  "a spreadsheet may have rounded",
	"a.csv|prompt,steps\na,2.5":                         "it must be a whole number",
	"a.csv|prompt,cfg-scale\na,1,5":                     `line 2: cell 3, "5", is under no header`,
	"a.csv|prompt,seed\n\"a,1\nb,2\n":                   "line 2: a cell starts with a quote",
	"a.csv|prompt,seed\n\"Hi\" he says,1\nb,2\n":        "line 2: a cell starts with a quote",
	"a.csv|prompt,sede\na,1":                            `line 1: "sede" is no option`,
	"a.csv|prompt,Seed,seed\na,1,2":                     "line 1: seed is given twice",
	"a.csv|prompt,model\na,b":                           "model cannot differ between the jobs",
	"a.csv|a fox,1\na cat,2":                            "no line names the columns",
	"a.csv|prompt,seed\na,1\nTotal,1\n":                 "line 3: \"Total\" looks like a spreadsheet's row of sums",
	"a.csv|prompt,seed\n,\n":                            "has no jobs",
	"a.txt|fox\ncaf\xe9":                                "line 2: this is not text in UTF-8",
	"a.txt|\x1b[32mfox":                                 "color codes",
	"a.jsonl|{\"prompt\": \"a\"}\n\n{\"prompt\": 'b'}":  "line 3: invalid character",
	"a.jsonl|{\"seed\": 1, \"Seed\": 2}":                "seed is given twice",
	"a.json|[{\n\"seed\": 1,\n\"prompt\": a}]":          "line 3: invalid character",
	"a.jsonl|{\"seed\": 1\n{\"seed\": 2}":               "line 1: invalid character",
	`a.jsonl|{"prompt": "a\u0000"}`:                     "line 1: prompt has a NUL",
	"a.jsonl|{\"seed\": [1, 2]}":                        "seed has 2 values",
	"a.jsonl|{\"prompt\": {}}":                          "holds an object",
	"a.jsonl|\"a fox\"":                                 "this is no JSON object",
	"a.jsonl|{\"trace\": \"x\"}":                        "trace cannot differ",
}

func TestMistakesNameTheLineAndTheCause(t *testing.T) {
	for file, want := range badFiles {
		name, text, _ := strings.Cut(file, "|")
		if _, err := parseRows(name, []byte(text), ignore); !errors.Is(err, pipeline.ErrRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", file, err)
		}
	}
	if _, err := parseRows("a.txt", []byte(strings.Repeat("a\n", maxRows+5)), ignore); err == nil || !strings.Contains(err.Error(), "over 100000 jobs") {
		t.Errorf("too many rows: %v", err)
	}
}

func TestRowsKnowTheirLines(t *testing.T) {
	for name, text := range map[string]string{
		"a.txt":   "# shots\n\na\n\nb\nc",
		"b.txt":   inUTF16("prompt\r\n\r\na\r\n\r\nb\r\nc\r\n"),
		"a.csv":   "Shots\rprompt,seed\r\"a\ra\",1\rb,2\rc,3\r",
		"a.jsonl": "\ufeff\n// shots\n{\"seed\": 1}\n\n{\"seed\": 2}\n{\"seed\": 3}",
		"a.json":  "[\n\n{\"seed\":\n1},\n{\"seed\": 2\n}, {\"seed\": 3}]",
	} {
		var lines []int
		rows, err := parseRows(name, []byte(text), func(notice string) {
			if !strings.Contains(notice, "line 1 is above") {
				t.Errorf("%s: %s", name, notice)
			}
		})
		for _, r := range rows {
			lines = append(lines, r.line)
		}
		if !slices.Equal(lines, []int{3, 5, 6}) {
			t.Errorf("%s has the lines %v, %v", name, lines, err)
		}
	}
}

func FuzzJobFile(f *testing.F) {
	for name, text := range sameJobs {
		f.Add(name, text)
	}
	for file := range maps.Keys(badFiles) {
		name, text, _ := strings.Cut(file, "|")
		f.Add(name, text)
	}
	f.Fuzz(func(t *testing.T, name, text string) {
		rows, err := parseRows(name, []byte(text), ignore)
		if err != nil {
			if !errors.Is(err, pipeline.ErrRequest) {
				t.Fatal(err)
			}
			return
		}
		last := 1
		for _, r := range rows {
			if r.line < last || r.line > len(text) {
				t.Fatalf("line %d follows line %d", r.line, last)
			}
			last = r.line
			again := jobs.Job{} // as a worker reads it
			for name, values := range r.job {
				for _, value := range values {
					if again.Set(name, value) != nil || !options.Named(name).PerJob() {
						t.Fatalf("%s is %q", name, value)
					}
				}
			}
			if !reflect.DeepEqual(again, r.job) {
				t.Fatalf("%q became %q", r.job, again)
			}
		}
	})
}

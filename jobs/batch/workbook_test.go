package batch

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xuri/excelize/v2"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// workbookOf has the rows in Sheet1 from A1 on, and then the edits.
func workbookOf(t testing.TB, edit func(*excelize.File), rows ...[]any) []byte {
	f := excelize.NewFile()
	for i, row := range rows {
		must(t, f.SetSheetRow("Sheet1", fmt.Sprint("A", i+1), &row))
	}
	if edit != nil {
		edit(f)
	}
	return testenv.Must(f.WriteToBuffer())(t).Bytes()
}

func setFormat(t testing.TB, f *excelize.File, cell, format string) {
	style := testenv.Must(f.NewStyle(&excelize.Style{CustomNumFmt: &format}))(t)
	must(t, f.SetCellStyle("Sheet1", cell, cell, style))
}

// workbookWithXML has a first row with the header prompt, seed. The shared string 2 is the given one.
func workbookWithXML(t testing.TB, rows, sharedString string) []byte {
	base := workbookOf(t, nil, []any{"prompt", "seed"})
	additions := strings.NewReplacer("</sheetData>", rows+"</sheetData>", "</sst>", "<si><t>"+sharedString+"</t></si></sst>")
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, part := range testenv.Must(zip.NewReader(bytes.NewReader(base), int64(len(base))))(t).File {
		text := testenv.Must(io.ReadAll(testenv.Must(part.Open())(t)))(t)
		testenv.Must(additions.WriteString(testenv.Must(archive.Create(part.Name))(t), string(text)))(t)
	}
	must(t, archive.Close())
	return data.Bytes()
}

func TestAWorkbookGivesWhatItsCellsHold(t *testing.T) {
	data := workbookOf(t, func(f *excelize.File) {
		setFormat(t, f, "C5", "#,##0")
		setFormat(t, f, "D5", "0") // which shows 2
		setFormat(t, f, "B7", "0%")
		setFormat(t, f, "C9", `0 "seeds";[Red]-0`)
		must(t, f.MergeCell("Sheet1", "A1", "F1"), f.MergeCell("Sheet1", "B8", "B10"))
		testenv.Must(f.NewSheet("Cover"))(t)
		testenv.Must(f.NewSheet("Old"))(t)
		must(t, f.SetCellStr("Cover", "A1", "Read me"), f.SetSheetRow("Old", "A1", &[]any{"prompt"}), f.SetCellStr("Old", "A2", "old"))
		must(t, f.MoveSheet("Old", "Sheet1"), f.MoveSheet("Cover", "Sheet1"))
		f.SetActiveSheet(2)
		must(t, f.SetSheetVisible("Old", false))
	},
		[]any{"Shots for Monday"},
		nil,
		[]any{nil, "Prompt", "Seed ", "CFG Scale", "hires", "Notes"},
		[]any{"# not yet"},
		[]any{nil, " a fox,\r\n\"red\"", 1234567, 1.5, true, time.Now()},
		nil,
		[]any{nil, 0.5, "12345678901234567", 0.30000000000000004, 0},
		[]any{nil, "twice", "1 234", "2,5", "yes"},
		[]any{nil, nil, -1},
	)
	want := []row{
		{line: 5, job: jobs.Job{"prompt": {"a fox,\n\"red\""}, "seed": {"1234567"}, "cfg-scale": {"1.5"}, "hires": {"true"}}},
		{line: 7, job: jobs.Job{"prompt": {"50%"}, "seed": {"12345678901234567"}, "cfg-scale": {"0.3"}, "hires": {"false"}}},
		{line: 8, job: jobs.Job{"prompt": {"twice"}, "seed": {"1234"}, "cfg-scale": {"2.5"}, "hires": {"true"}}},
		{line: 9, job: jobs.Job{"prompt": {"twice"}, "seed": {"-1"}}},
	}
	var notices []string
	got, err := parseRows("a.xlsx", data, func(text string) { notices = append(notices, text) })
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if !slices.Equal(notices, []string{"a.xlsx, line 1 is above the header, and is left out", `a.xlsx: the jobs are those of the sheet "Sheet1", not of "Cover"`}) {
		t.Errorf("the notices are %q", notices)
	}
	formulas := `<row><c t="str"><f>"a"</f><v>a</v></c><c><f>3+4</f><v>7</v></c></row><row><c t="str"><f>""</f><v/></c></row>`
	if got := jobsOf(t, "a.xlsx", string(workbookWithXML(t, formulas, ""))); !reflect.DeepEqual(got, []jobs.Job{{"prompt": {"a"}, "seed": {"7"}}}) {
		t.Errorf("formulas give %v", got)
	}
}

func TestAWorkbooksMistakesNameTheLineAndTheCause(t *testing.T) {
	header := []any{"prompt", "seed"}
	var bomb bytes.Buffer
	archive := zip.NewWriter(&bomb)
	testenv.Must(archive.CreateRaw(&zip.FileHeader{Name: "xl/worksheets/sheet1.xml", Method: zip.Deflate, UncompressedSize64: 1 << 30}))(t)
	must(t, archive.Close())
	for want, data := range map[string][]byte{
		"line 2: seed is 1.234; it must be a whole": workbookOf(t, nil, header, []any{"a", 1.234}),
		"line 3: seed has over 15 digits":           workbookOf(t, nil, header, nil, []any{"a", 1234567890123450}),
		"line 2: seed has become a date":            workbookOf(t, nil, header, []any{"a", time.Now()}),
		"line 2: prompt has become a date":          workbookOf(t, func(f *excelize.File) { setFormat(t, f, "A2", "[h]:mm") }, header, []any{0.67}),
		`line 2: cell 3, "b", is under no header`:   workbookOf(t, nil, header, []any{"a", 1, "b"}),
		"line 3: \"Total\" looks like":              workbookOf(t, nil, header, []any{"a", 1}, []any{"Total", 1}),
		"no line names the columns":                 workbookOf(t, nil, []any{"a fox"}),
		"line 9: prompt is the error #REF!":         workbookWithXML(t, `<row r="9"><c t="e"><v>#REF!</v></c></row>`, ""),
		"line 2: seed is a formula that has not":    workbookWithXML(t, `<row><c r="B2"><f>1+1</f><v/></c></row>`, ""),
		"or a damaged one":                          workbookWithXML(t, `<row><c><v>1</v></c></row><row><c></row>`, ""),
		"beyond column 256":                         workbookWithXML(t, `<row><c r="XFD2"><v>1</v></c></row>`, ""),
		"longer than a spreadsheet allows":          workbookWithXML(t, "", strings.Repeat("a", 1<<20)),
		"over 64 MiB of text":                       workbookWithXML(t, strings.Repeat(`<row><c t="s"><v>2</v></c></row>`, 200), strings.Repeat("a", 500_000)),
		"it unpacks to over 128 MiB":                bomb.Bytes(),
		"this is an .xls file, or has a password":   []byte(oleMagic),
		"this is no .xlsx workbook":                 workbookOf(t, nil, header)[:500],
	} {
		if _, err := parseRows("a.xlsx", data, ignore); !errors.Is(err, pipeline.ErrRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func FuzzSheet(f *testing.F) {
	f.Add(`<row r="3" hidden="1"><c r="A3" t="s"><v>2</v></c><c s="0"><f>1</f><v>1</v></c></row>`, "a")
	f.Add(`<row><c t="inlineStr"><is><t>a</t></is></c></row><row><c/><c t="b"><v>1</v></c></row></sheetData>`+
		`<mergeCells><mergeCell ref="A2:A3"/></mergeCells><sheetData>`, "")
	f.Fuzz(func(t *testing.T, rows, sharedString string) {
		got, err := parseRows("a.xlsx", workbookWithXML(t, rows, sharedString), ignore)
		if err != nil && !errors.Is(err, pipeline.ErrRequest) || !slices.IsSortedFunc(got, func(a, b row) int { return a.line - b.line }) {
			t.Fatal(got, err)
		}
	})
}

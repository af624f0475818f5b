package batch

import (
	"archive/zip"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/xuri/excelize/v2"
	"golang.org/x/net/html/charset"
)

// Limits on an .xlsx file. A zip file of kilobytes can unpack to gigabytes, and a cell can repeat a long string in a few bytes.
const (
	maxUnzippedBytes = 128 << 20
	maxXMLElements   = 4_000_000 // a cell takes two or three
	maxXMLDepth      = 100
	maxColumns       = 256
	maxStringBytes   = 512 << 10 // of XML; Excel allows 32,767 characters in a cell
)

const (
	zipMagic = "PK\x03\x04"
	oleMagic = "\xd0\xcf\x11\xe0" // of .xls, and of an .xlsx with a password
)

func isWorkbook(data []byte) bool {
	return bytes.HasPrefix(data, []byte(zipMagic)) || bytes.HasPrefix(data, []byte(oleMagic))
}

// workbook is an open .xlsx file.
type workbook struct {
	*excelize.File
	uncalculated     bool         // its writer left the formulas for a spreadsheet to calculate
	dateStyles       map[int]bool // a cache, by style index
	cells, textBytes int          // read so far
}

// readWorkbook reads the first visible sheet that has a header.
func (p *parser) readWorkbook(data []byte) error {
	book, err := openWorkbook(data)
	if err != nil {
		return err
	}
	defer func() { _ = book.Close() }() // it has no temporary files
	var read string
	var others []string
	for _, entry := range book.WorkBook.Sheets.Sheet {
		if entry.State != "" && entry.State != "visible" {
			continue
		}
		if read != "" {
			others = append(others, entry.Name)
			continue
		}
		rows, err := book.readSheet(entry.Name, entry.ID)
		if err != nil {
			return fmt.Errorf("the sheet %q: %w", entry.Name, err)
		}
		if p.readSheet(rows) {
			read = entry.Name
		} else {
			others = append(others, entry.Name)
		}
	}
	if read == "" {
		return errors.New(noHeader)
	}
	if len(others) > 0 {
		p.notice(fmt.Sprintf("%s: the jobs are those of the sheet %q, not of %.200q", p.file, read, strings.Join(others, ", ")))
	}
	return nil
}

func openWorkbook(data []byte) (*workbook, error) {
	if bytes.HasPrefix(data, []byte(oleMagic)) {
		return nil, errors.New("this is an .xls file, or has a password; save it as .xlsx without one, or as CSV")
	}
	if err := checkParts(data); err != nil {
		return nil, err
	}
	limits := excelize.Options{UnzipSizeLimit: maxUnzippedBytes, UnzipXMLSizeLimit: maxUnzippedBytes}
	file, err := excelize.OpenReader(bytes.NewReader(data), limits)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoWorkbook, err)
	}
	if len(file.GetSheetList()) == 0 {
		return nil, errors.Join(errNoWorkbook, file.Close())
	}
	book := &workbook{File: file, dateStyles: map[int]bool{}}
	if calculation := file.WorkBook.CalcPr; calculation != nil && calculation.FullCalcOnLoad != nil {
		book.uncalculated = *calculation.FullCalcOnLoad
	}
	return book, nil
}

var errNoWorkbook = errors.New("this is no .xlsx workbook, or a damaged one; save it again as .xlsx or CSV")

// checkParts bounds the work before excelize starts it. It also finds broken XML, which excelize takes for the end of a sheet.
func checkParts(data []byte) error {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return fmt.Errorf("%w: %w", errNoWorkbook, err)
	}
	var unzipped uint64
	for _, part := range archive.File {
		unzipped += min(part.UncompressedSize64, maxUnzippedBytes+1) // the zip reader holds each part to its stated size
	}
	if unzipped > maxUnzippedBytes {
		return fmt.Errorf("it unpacks to over %d MiB; split it, or take its images out", maxUnzippedBytes>>20)
	}
	elements := 0
	for _, part := range archive.File {
		if !strings.EqualFold(path.Ext(part.Name), ".xml") && !strings.EqualFold(path.Ext(part.Name), ".rels") {
			continue
		}
		if err := checkXML(part, &elements); err != nil {
			return err
		}
	}
	return nil
}

// checkXML adds the part's elements to a count.
func checkXML(part *zip.File, elements *int) error {
	file, err := part.Open()
	if err != nil {
		return fmt.Errorf("%w: %w", errNoWorkbook, err)
	}
	defer func() { _ = file.Close() }() // it was only read
	decoder := xml.NewDecoder(file)
	decoder.CharsetReader = charset.NewReaderLabel
	depth := 0
	var stringStart int64 // the offset of the shared string that is being read
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("%w: %w", errNoWorkbook, err)
		}
		switch token := token.(type) {
		case xml.StartElement:
			*elements++
			depth++
			if token.Name.Local == "si" {
				stringStart = decoder.InputOffset()
			}
		case xml.EndElement:
			depth--
			if token.Name.Local == "si" && decoder.InputOffset()-stringStart > maxStringBytes {
				return errors.New("a cell is longer than a spreadsheet allows; shorten it")
			}
		}
		if depth > maxXMLDepth {
			return errNoWorkbook
		}
		if *elements > maxXMLElements {
			return errors.New("it has too many cells, over a million; split it, or save it as CSV")
		}
	}
}

// partOf returns the XML of the sheet with that relationship ID.
func (b *workbook) partOf(id string) ([]byte, error) {
	load := func(name string) []byte {
		content, _ := b.Pkg.Load(name)
		data, _ := content.([]byte)
		return data
	}
	var links struct {
		Relationship []struct {
			ID     string `xml:"Id,attr"`
			Target string `xml:",attr"`
		}
	}
	if err := xml.Unmarshal(load("xl/_rels/workbook.xml.rels"), &links); err != nil {
		return nil, fmt.Errorf("%w: %w", errNoWorkbook, err)
	}
	for _, link := range links.Relationship {
		if link.ID != id || !strings.EqualFold(path.Ext(link.Target), ".xml") {
			continue
		}
		if absolute, ok := strings.CutPrefix(link.Target, "/"); ok {
			return load(absolute), nil
		}
		return load(path.Join("xl", link.Target)), nil
	}
	return nil, errNoWorkbook
}

var (
	// formatLiterals are the parts of a number format that are literal text, a color or a locale.
	formatLiterals = regexp.MustCompile(`(?i)"[^"]*"|[\\_*].|\[[^\]]*\]|general`)
	dateCodes      = regexp.MustCompile(`(?i)[ymdhs]`)
)

// isDateStyle reports whether a style shows its number as a date or a time.
func (b *workbook) isDateStyle(index int) bool {
	isDate, known := b.dateStyles[index]
	if known {
		return isDate
	}
	if style, err := b.GetStyle(index); err == nil {
		id := style.NumFmt // ECMA-376 numbers the built-in formats
		isDate = id >= 14 && id <= 22 || id >= 27 && id <= 36 || id >= 45 && id <= 47 || id >= 50 && id <= 58
		if style.CustomNumFmt != nil {
			isDate = dateCodes.MatchString(formatLiterals.ReplaceAllString(*style.CustomNumFmt, ""))
		}
	}
	b.dateStyles[index] = isDate
	return isDate
}

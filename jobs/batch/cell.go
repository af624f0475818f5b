package batch

import (
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
)

const byteOrderMark = "\ufeff"

// trim removes white space, including the zero-width kinds.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(byteOrderMark+"\u200b", r) })
}

// setCell sets an option from text as a person or a spreadsheet wrote it. Empty text leaves the default.
func setCell(job jobs.Job, o options.Option, text string) (err error) {
	text = trim(text)
	switch {
	case text == "":
		return nil
	case strings.ContainsAny(text, "\x00\x1b"): // JSON and workbooks can write these as escapes
		return jobs.Refusef("%s has a NUL or a terminal's color codes; save the text without them", o.Name)
	case o.IsFile():
		text = strings.ReplaceAll(text, `\`, "/")
	case o.Kind == options.Text: // text that looks the same must give the same tokens
		text = norm.NFC.String(strings.ReplaceAll(text, "\u00a0", " "))
	case o.Kind == options.Int:
		text, err = plainInteger(o.Name, plainDigits(text))
		if err != nil {
			return err
		}
	case o.Kind == options.Number: // no such option reaches a thousand, so a comma is a decimal comma
		text = strings.Replace(plainDigits(text), ",", ".", 1)
		if percent, ok := strings.CutSuffix(text, "%"); ok {
			text = strings.TrimSpace(percent) + "e-2"
		}
	case o.Kind == options.Numbers && decimalCommas.MatchString(text):
		text = strings.ReplaceAll(strings.ReplaceAll(text, ", ", " "), ",", ".")
	}
	return job.Set(o.Name, text)
}

var (
	// decimalCommas matches a list without points that has a comma between digits, and another separator too.
	decimalCommas = regexp.MustCompile(`^[^.]*(\d,\d[^.]*[; ]|[; ][^.]*\d,\d)[^.]*$`)
	grouped       = regexp.MustCompile(`^-?[1-9]\d{0,2}([,. '’]\d{2,3})*[,. '’]\d{3}$`)
	zeroFraction  = regexp.MustCompile(`^(-?[\d,. '’]+)[.,]0+$`)
	twoReadings   = regexp.MustCompile(`^-?[1-9]\d{0,2}[.,]000$`)
	scientific    = regexp.MustCompile(`^-?\d([.,]\d+)?[eE]\+?\d+$`)
)

// plainInteger removes digit grouping and a zero fraction, and refuses text that has two readings.
func plainInteger(name, text string) (string, error) {
	switch {
	case twoReadings.MatchString(text):
		return "", jobs.Refusef("%s is %q, whose mark may stand for thousands or for decimals; write the digits alone", name, text)
	case scientific.MatchString(text):
		return "", jobs.Refusef("%s is %q, which a spreadsheet may have rounded; write all digits, in a column formatted as text", name, text)
	case !grouped.MatchString(text):
		text = zeroFraction.ReplaceAllString(text, "$1")
	}
	if grouped.MatchString(text) {
		text = strings.NewReplacer(",", "", ".", "", " ", "", "'", "", "’", "").Replace(text)
	}
	return text, nil
}

// plainDigits writes the digits and signs of any script in ASCII.
func plainDigits(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '−', r == '–':
			return '-'
		case r == '٫':
			return '.'
		case unicode.IsDigit(r): // Unicode keeps them in runs from 0 to 9
			zero := r
			for unicode.IsDigit(zero - 1) {
				zero--
			}
			return '0' + (r-zero)%10
		}
		return r
	}, norm.NFKC.String(text))
}

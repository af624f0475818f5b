package jobs

import (
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/reel/reel/internal/options"
)

const byteOrderMark = "\ufeff"

// trim also takes off spaces that cannot be seen.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(byteOrderMark+"\u200b", r) })
}

// setCell is Set for a value as a person or a spreadsheet wrote it. An empty one leaves the default.
func (j Job) setCell(f options.Option, text string) (err error) {
	switch text = trim(text); {
	case text == "":
		return nil
	case strings.ContainsAny(text, "\x00\x1b"): // which JSON and a workbook can spell with escapes
		return Refusef("%s has a NUL or a terminal's color codes; save the text without them", f.Name)
	case f.IsFile():
		text = strings.ReplaceAll(text, `\`, "/")
	case f.Kind == options.Text: // what looks the same gives the same tokens
		text = norm.NFC.String(strings.ReplaceAll(text, "\u00a0", " "))
	case f.Kind == options.Int:
		if text, err = plainWhole(f.Name, plainDigits(text)); err != nil {
			return err
		}
	case f.Kind == options.Number: // none reaches a thousand, so a comma is a decimal one
		text = strings.Replace(plainDigits(text), ",", ".", 1)
		if share, ok := strings.CutSuffix(text, "%"); ok {
			text = strings.TrimSpace(share) + "e-2"
		}
	case f.Kind == options.Numbers && decimalCommas.MatchString(text):
		text = strings.ReplaceAll(strings.ReplaceAll(text, ", ", " "), ",", ".")
	}
	return j.Set(f.Name, text)
}

var (
	// decimalCommas matches a list without points that has a comma between digits, and another separator too.
	decimalCommas = regexp.MustCompile(`^[^.]*(\d,\d[^.]*[; ]|[; ][^.]*\d,\d)[^.]*$`)
	grouped       = regexp.MustCompile(`^-?[1-9]\d{0,2}([,. '’]\d{2,3})*[,. '’]\d{3}$`)
	zeroFraction  = regexp.MustCompile(`^(-?[\d,. '’]+)[.,]0+$`)
	twoReadings   = regexp.MustCompile(`^-?[1-9]\d{0,2}[.,]000$`)
	scientific    = regexp.MustCompile(`^-?\d([.,]\d+)?[eE]\+?\d+$`)
)

func plainWhole(name, text string) (string, error) {
	switch {
	case twoReadings.MatchString(text):
		return "", Refusef("%s is %q, whose mark may stand for thousands or for decimals; write the digits alone", name, text)
	case scientific.MatchString(text):
		return "", Refusef("%s is %q, which a spreadsheet may have rounded; write all digits, in a column formatted as text", name, text)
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

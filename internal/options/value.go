package options

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

// Parse checks a value as a user typed it, and gives its canonical spelling, which batch keys hash. Text and lists stay
// as they are. The error completes the sentence "the value is X; ...".
func (o Option) Parse(text string) (string, error) {
	word := strings.ToLower(strings.TrimSpace(text))
	switch o.Kind {
	case Int:
		n, err := strconv.Atoi(word)
		if err != nil {
			return "", errors.New("it must be a whole number")
		}
		return strconv.Itoa(n), nil
	case Number:
		x, err := strconv.ParseFloat(word, 64)
		if err != nil {
			return "", errors.New("it must be a number")
		}
		return strconv.FormatFloat(x, 'g', -1, 64), nil
	case Size:
		return parseSize(word, o.unit)
	case Bool:
		return parseBool(word)
	case Span:
		span, err := parseSpan(word)
		return span.String(), err
	default:
		return text, nil
	}
}

func parseBool(word string) (string, error) {
	switch word {
	case "true", "yes", "on", "1":
		return "true", nil
	case "false", "no", "off", "0":
		return "false", nil
	}
	return "", errors.New("it must be true or false, yes or no, or 1 or 0")
}

// Seconds is the value of a Span, and converts to a pipeline.Span.
type Seconds struct{ Start, End float64 }

// String leaves out an End of 0.
func (s Seconds) String() string {
	text := strconv.FormatFloat(s.Start, 'f', -1, 64) + ":"
	if s.End != 0 {
		text += strconv.FormatFloat(s.End, 'f', -1, 64)
	}
	return text
}

var spanPattern = regexp.MustCompile(`^(\d*[.,]?\d+)?s?\s*(?::|-|–)\s*(\d*[.,]?\d+)?s?$`)

// parseSpan takes a decimal comma, and a start or an end that is left out.
func parseSpan(word string) (span Seconds, err error) {
	match := spanPattern.FindStringSubmatch(word)
	if match == nil {
		return span, errors.New("it must be START:END in seconds, such as 1.5:3")
	}
	span.Start, _ = strconv.ParseFloat(strings.Replace(match[1], ",", ".", 1), 64) // "" is 0
	span.End, _ = strconv.ParseFloat(strings.Replace(match[2], ",", ".", 1), 64)
	if match[2] != "" && span.End <= span.Start || math.IsInf(span.Start+span.End, 0) {
		return span, errors.New("its end must come after its start, both in seconds")
	}
	return span, nil
}

var sizePattern = regexp.MustCompile(`^(-?\d+\.?\d*|-?\.\d+)\s*(b|[kmgt](?:i?b?))?$`)

// parseSize takes K, M, G and T for powers of 1024 however they are spelled, as memory is sold.
func parseSize(word string, unit float64) (string, error) {
	match := sizePattern.FindStringSubmatch(word)
	if match == nil {
		return "", errors.New("it must be a size such as 512MiB or 7.5GiB")
	}
	if match[2] != "" {
		power := strings.IndexByte("bkmgt", match[2][0])
		unit = float64(int64(1) << (10 * power))
	}
	number, _ := strconv.ParseFloat(match[1], 64) // at worst it is infinite, which is refused below
	size := math.Abs(number * unit)
	if (size != 0 && size < 1) || size > 1<<50 {
		return "", errors.New("it must lie between one byte and 1024TiB")
	}
	return strconv.FormatInt(int64(number*unit), 10) + "B", nil
}

// Decode turns what Parse gave into a string, int64, float64, bool, []int, []float64 or span. Only a list can still be wrong.
func (o Option) Decode(text string) (any, error) {
	switch o.Kind {
	case Int, Size:
		return strconv.ParseInt(strings.TrimSuffix(text, "B"), 10, 64)
	case Number:
		return strconv.ParseFloat(text, 64)
	case Bool:
		return text == "true", nil
	case Span:
		return parseSpan(text)
	case Ints:
		return decodeList(text, "whole numbers, as in 0,2", strconv.Atoi)
	case Numbers:
		return decodeList(text, "numbers, as in 1,0.5,0", func(item string) (float64, error) { return strconv.ParseFloat(item, 64) })
	default:
		return text, nil
	}
}

func decodeList[T any](text, example string, parse func(string) (T, error)) ([]T, error) {
	isSeparator := func(r rune) bool { return strings.ContainsRune(",; \t\n[]", r) }
	var values []T
	for item := range strings.FieldsFuncSeq(text, isSeparator) {
		value, err := parse(item)
		if err != nil {
			return nil, fmt.Errorf("has %q; list %s", item, example)
		}
		values = append(values, value)
	}
	return values, nil
}

// Spell writes a value, or what it points to, as it would be typed after its flag.
func Spell(value any) string {
	v := reflect.Indirect(reflect.ValueOf(value))
	if v.Kind() != reflect.Slice {
		return fmt.Sprint(v.Interface())
	}
	items := make([]string, v.Len())
	for i := range items {
		items[i] = fmt.Sprint(v.Index(i).Interface())
	}
	return strings.Join(items, ",")
}

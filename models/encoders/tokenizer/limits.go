package tokenizer

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Limits on a vocabulary. docs/models.md lists them.
const (
	maxTokens = 1 << 20 // Gemma has 2^18
	// Special tokens are looked for at each place of a prompt. Gemma has 6415, of up to 93 bytes.
	maxSpecials, maxSpecialBytes = 1 << 14, 256
	maxJSONValues                = 3_000_000 // Gemma's tokenizer.json has under 2 million, mostly in its merges
)

var errTooManyTokens = fmt.Errorf("its vocabulary has over %d tokens", maxTokens)

// readJSON refuses a text with too many values before decoding it, since each takes far more memory than its bytes. It
// counts the commas and brackets that precede them.
func readJSON(text string, value any) error {
	if strings.Count(text, ",")+strings.Count(text, "[")+strings.Count(text, "{") > maxJSONValues {
		return fmt.Errorf("it has over %d values", maxJSONValues)
	}
	return json.Unmarshal([]byte(text), value)
}

func checkSpecials(specials map[string]int32) error {
	for special := range specials {
		if len(specials) > maxSpecials || len(special) > maxSpecialBytes {
			return fmt.Errorf("its vocabulary has over %d special tokens, or one of over %d bytes", maxSpecials, maxSpecialBytes)
		}
	}
	return nil
}

package manifest

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/ssmd/ssmd/internal/lazy"
)

var (
	globToken = lazy.Regexp(`(?s)\\.|\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]|.`)
	setMember = lazy.Regexp(`(?s)\[:\w+:\]|\\?.`)
)

// GlobMatches reports whether a name fits a pattern of sh, by bytes or by characters: nodes do either.
// path.Match would not do, as it knows neither [!a] nor [[:digit:]].
func GlobMatches(pattern, name string) bool {
	return globMatches(asBytes(pattern), asBytes(name)) || globMatches(pattern, name)
}

// asBytes makes each byte a character of its own, for a regular expression.
func asBytes(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return text
	}
	bytes, _ := charmap.ISO8859_1.NewDecoder().String(text) // every byte is one of its characters
	return bytes
}

func globMatches(pattern, name string) bool {
	matches, _ := regexp.MatchString("(?s)^"+globToken().ReplaceAllStringFunc(pattern, translateToken)+"$", name)
	return matches
}

func translateToken(token string) string {
	switch {
	case token == "*":
		return ".*"
	case token == "?":
		return "."
	case len(token) > 1 && token[0] == '\\':
		return regexp.QuoteMeta(token[1:])
	case len(token) < 3 || token[0] != '[':
		return regexp.QuoteMeta(token)
	}
	set, negation := token[1:len(token)-1], ""
	if set[0] == '!' || set[0] == '^' {
		set, negation = set[1:], "^"
	}
	return "[" + negation + setMember().ReplaceAllStringFunc(set, func(text string) string {
		if strings.HasPrefix(text, "[:") {
			return text
		}
		return regexp.QuoteMeta(strings.TrimPrefix(text, `\`))
	}) + "]"
}

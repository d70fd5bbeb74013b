package conformance

import (
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
)

// telling matches ARNs, identities, the ids of nodes, tasks, sessions, keys and accounts, and addresses.
var telling = lazy.Regexp(`arn:aws\S*|as seen by [^\n]*|ecs:\S+|\bm?i-[0-9a-f]{8,17}\b|[\w+=,.@-]+-[0-9a-z]{17,}\b|` +
	`\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\bA[A-Z]{3}(\.\.\.)?[A-Z0-9]{4,}\b|\b\d{12}\b|\b\d{1,3}(\.\d{1,3}){3}\b|https?://\S+`)

// Redact leaves a text that can be published. names are the user's own, such as the node's.
func Redact(text string, names ...string) string {
	const hidden = "<hidden>"
	text = telling().ReplaceAllLiteralString(text, hidden)
	for _, name := range names {
		if name != "" {
			text = strings.ReplaceAll(text, name, hidden)
		}
	}
	return text
}

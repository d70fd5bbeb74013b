// Package lazy keeps work out of the start of each process, which is a third of a warm command.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp compiles a pattern at its first use, and panics then if it is wrong.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

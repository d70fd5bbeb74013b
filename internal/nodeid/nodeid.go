// Package nodeid knows the ways in which one node's id can be spelled.
package nodeid

import (
	"regexp"
	"strings"
	"sync"
)

// NamePrefix marks a target that is a name and not an id.
const NamePrefix = "name:"

var shapes = sync.OnceValues(func() (id, arn *regexp.Regexp) {
	return regexp.MustCompile(`^(?i)m?i-[0-9a-f]{8,17}$`),
		regexp.MustCompile(`^(?i)arn:[a-z-]+:(?:ec2:([a-z0-9-]*):\d*:instance|ssm:([a-z0-9-]*):\d*:managed-instance)/([^/]+)$`)
})

// Parse returns the id as AWS spells it, and the region if target is an ARN.
// Any other target, such as a name, comes back as it is.
func Parse(target string) (id, region string) {
	if target == strings.ToLower(target) && !strings.HasPrefix(target, "arn:") { // spares most calls the patterns
		return target, ""
	}
	idShape, arnShape := shapes()
	if match := arnShape.FindStringSubmatch(target); match != nil {
		target, region = match[3], strings.ToLower(match[1]+match[2])
	}
	if idShape.MatchString(target) {
		target = strings.ToLower(target)
	}
	return target, region
}

// Resembles reports whether a word starts as AWS's ids do.
func Resembles(word string) bool {
	prefix, _, _ := strings.Cut(strings.ToLower(strings.Replace(word, ":", "-", 1)), "-")
	return len(word) > len(prefix) && (prefix == "i" || prefix == "mi" || prefix == "arn" || prefix == "ecs")
}

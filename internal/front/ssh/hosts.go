package ssh

import (
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/nodeid"
)

// containerSuffix spells a container without the colon and the slashes that scp and rsync would misread.
const containerSuffix = ".ecs" + nodeid.NameSuffix

// profileSuffix chooses a block of ssh's config, and has done its work once that runs ssmd.
var profileSuffix = lazy.Regexp(`(?i)\.ssmd-[a-z0-9-]+$`)

// TargetOf returns the target that a host name means. ssh has lowered its case, so typed is what the user wrote, if known.
func TargetOf(host, typed string) string {
	if !strings.EqualFold(host, typed) {
		typed = host
	}
	host = profileSuffix().ReplaceAllLiteralString(host, nodeid.NameSuffix)
	typed = profileSuffix().ReplaceAllLiteralString(typed, nodeid.NameSuffix)
	if path, isContainer := strings.CutSuffix(typed, containerSuffix); isContainer && strings.Contains(path, ".") {
		return nodeid.ContainerPrefix + strings.ReplaceAll(path, ".", "/")
	}
	if strings.Contains(host, ":") {
		return typed
	}
	return host
}

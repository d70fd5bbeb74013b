package nodeid

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
)

// ContainerPrefix starts every target in ECS.
const ContainerPrefix = "ecs:"

// Container is what ecs:CLUSTER/SERVICE-OR-TASK/NAME says. What it leaves out is empty.
type Container struct {
	Cluster, Service, Task, Name string
}

var (
	nameShape = lazy.Regexp(`^[\w-]{1,255}$`)
	taskShape = lazy.Regexp(`^(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}$`)
)

// IsContainer reports whether a target goes through ECS. Session Manager's own ecs:CLUSTER_TASK_RUNTIME does not.
func IsContainer(target string) bool {
	return strings.HasPrefix(target, ContainerPrefix) && strings.Contains(target, "/")
}

// InECS is true of both spellings.
func InECS(target string) bool { return strings.HasPrefix(target, ContainerPrefix) }

// ParseContainer takes from none to all three of the parts, with or without the prefix.
func ParseContainer(text string) (c Container, _ error) {
	path := strings.TrimPrefix(text, ContainerPrefix)
	if path == "" {
		return c, nil
	}
	parts := strings.Split(path, "/")
	if len(parts) > 3 || slices.ContainsFunc(parts, func(part string) bool { return !nameShape().MatchString(part) }) {
		return c, fmt.Errorf("%.80q is not of the form ecs:CLUSTER/SERVICE-OR-TASK[/CONTAINER]", text)
	}
	parts = append(parts, "", "")
	c = Container{Cluster: parts[0], Service: parts[1], Name: parts[2]}
	if taskShape().MatchString(c.Service) {
		c.Service, c.Task = "", strings.ToLower(c.Service)
	}
	return c, nil
}

func (c Container) String() string {
	return ContainerPrefix + strings.TrimRight(c.Cluster+"/"+c.Service+c.Task+"/"+c.Name, "/")
}

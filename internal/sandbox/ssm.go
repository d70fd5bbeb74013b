package sandbox

import (
	"cmp"
	"crypto/rand"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Documents that the sandbox knows, besides the default shell.
const (
	ShellDocument = "SSM-SessionManagerRunShell"
	SSHDocument   = "AWS-StartSSHSession"
)

func (s *Sandbox) startSession(in request) (object, *apiError) {
	n := s.nodes[in.Target]
	port := ""
	if in.DocumentName == SSHDocument {
		port = append(in.Parameters["portNumber"], "22")[0]
	}
	switch {
	case in.DocumentName != "" && in.DocumentName != ShellDocument && port == "":
		return nil, &apiError{"InvalidDocument", "Document with name " + in.DocumentName + " does not exist."}
	case n == nil || in.region != Region || n.offline.Load():
		return nil, &apiError{"TargetNotConnected", in.Target + " is not connected."}
	}
	r := s.newRelay(path.Base(in.who.arn)+"-"+strings.ToLower(rand.Text()), n, in.who.arn, port)
	if r == nil {
		return nil, &apiError{"InternalServerError", "The sandbox is closing."}
	}
	return r.ticket(), nil
}

// owned finds a session, under the policy that AWS recommends: callers may
// resume and terminate only their own.
func (s *Sandbox) owned(in request, action string) (*relay, *apiError) {
	r := s.relay(in.SessionID)
	if r != nil && r.owner != in.who.arn {
		return nil, denied(in.who, action, in.SessionID)
	}
	return r, nil
}

func (s *Sandbox) resumeSession(in request) (object, *apiError) {
	r, failure := s.owned(in, "ssm:ResumeSession")
	if r == nil {
		return nil, cmp.Or(failure, &apiError{"DoesNotExistException", "Session " + in.SessionID + " does not exist."})
	}
	return r.ticket(), nil
}

func (s *Sandbox) terminateSession(in request) (object, *apiError) {
	r, failure := s.owned(in, "ssm:TerminateSession")
	if r != nil {
		r.end("")
	}
	return object{"SessionId": in.SessionID}, failure
}

type filter struct {
	Key    string
	Values []string
}

func (f filter) admits(n *node) bool {
	if f.Key == "InstanceIds" {
		return slices.Contains(f.Values, n.ID)
	}
	value, ok := n.Tags[strings.TrimPrefix(f.Key, "tag:")]
	return ok && slices.Contains(f.Values, value)
}

func (s *Sandbox) describeInstances(in request) (object, *apiError) {
	if in.MaxResults > 50 {
		return nil, &apiError{"ValidationException", "MaxResults must be at most 50."}
	}
	list := []object{}
	for _, n := range s.order {
		if in.region != Region || slices.ContainsFunc(in.Filters, func(f filter) bool { return !f.admits(n) }) {
			continue
		}
		status, platform := "Online", "Linux"
		if n.offline.Load() {
			status = "ConnectionLost"
		}
		if n.Windows {
			platform = "Windows"
		}
		list = append(list, object{
			"InstanceId": n.ID, "PingStatus": status, "AgentVersion": n.version.String(), "PlatformType": platform,
			"PlatformName": "Sandbox " + platform, "ComputerName": n.ID + ".sandbox.internal",
		})
	}
	from, _ := strconv.Atoi(in.NextToken)
	from = min(max(from, 0), len(list))
	to := min(from+cmp.Or(max(in.MaxResults, 0), 10), len(list))
	page := object{"InstanceInformationList": list[from:to]}
	if to < len(list) {
		page["NextToken"] = strconv.Itoa(to)
	}
	return page, nil
}

func (s *Sandbox) nameTags(request) (object, *apiError) {
	list := []object{}
	for _, n := range s.order {
		if name, ok := n.Tags["Name"]; ok {
			arn := "arn:aws:ec2:" + Region + ":" + Account + ":instance/" + n.ID
			list = append(list, object{"ResourceARN": arn, "Tags": []object{{"Key": "Name", "Value": name}}})
		}
	}
	return object{"ResourceTagMappingList": list}, nil
}

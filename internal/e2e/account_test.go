package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
)

func shippedPolicy(t *testing.T, roleID string) string { return fillPolicy(t, "caller.json", roleID) }

// fillPolicy returns a file of deploy/iam with its capitals filled in.
func fillPolicy(t *testing.T, name, roleID string) string {
	return strings.NewReplacer("REGION", sandbox.Region, "ACCOUNT", sandbox.Account, "TAG_KEY", "Env", "TAG_VALUE", "dev", "ROLE_ID", roleID,
		"/KEY_ID", sandbox.KeyID[strings.LastIndex(sandbox.KeyID, "/"):]).Replace(read(testbed.Root(t) + "/deploy/iam/" + name))
}

var devNode = sandbox.Node{KMS: true, Tags: map[string]string{"Env": "dev"}}

func TestShippedPolicyAllowsASessionsWholeLife(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.On(devNode, sandbox.Node{ID: "untagged"}))
	must(t, u.SetPolicy("sandbox", shippedPolicy(t, "none")), u.SetPolicy("ops", shippedPolicy(t, "none")))
	whole := regexp.MustCompile(`command +ok.*\nresume +ok.*\nterminate +ok`)
	equal(t, "as a user", whole.MatchString(u.Run("ssmd targets; ssmd doctor node")), true)
	role := u.AssumeRole("ops", "me")
	asRole := fmt.Sprintf("AWS_ACCESS_KEY_ID=%s AWS_SECRET_ACCESS_KEY=%s AWS_SESSION_TOKEN=%s ", role.ID, role.Secret, role.Token)
	equal(t, "as a role", whole.MatchString(u.Run(asRole+"ssmd doctor node")), true)
	equal(t, "resumes and terminations", fmt.Sprint(u.Succeeded("ResumeSession"), u.Succeeded("TerminateSession")), "2 2")
	u.Refused("ssmd exec untagged true", "ACCESS_DENIED")
}

func TestRoleWhoseSessionNameChanges(t *testing.T) {
	u := keyless(t)
	var renewals atomic.Int64
	u.Env = append(u.Env, "AWS_CONTAINER_CREDENTIALS_FULL_URI="+mock(t, func(w http.ResponseWriter, _ *http.Request) {
		keys := u.AssumeRole("pod", fmt.Sprint("eks-", renewals.Add(1)))
		keys.Expires = time.Now().Add(20 * time.Second) // so that each call has a new name
		fmt.Fprint(w, keysJSON(keys))
	}))
	policy := func(roleID string) string {
		return strings.Replace(shippedPolicy(t, roleID), `"Condition": {"StringEquals": {"ssm:resourceTag/Env": "dev"}}`, `"Condition": {}`, 1)
	}
	must(t, u.SetPolicy("pod", policy("none")))
	got := u.Try("ssmd doctor node")
	contains(t, got.Stderr, "ssm:ResumeSession", "deploy/iam/caller.json")
	equal(t, "verdicts", regexp.MustCompile(`resume +failed.*\nterminate +failed`).MatchString(got.Stdout), true)
	u.Terminate("") // unless its shell has ended it already
	must(t, u.SetPolicy("pod", policy("AROA*")))
	u.Run("ssmd doctor node")
}

func TestDeniedTerminateIsToldOnceAndNotRetried(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	u.Refuse(sandbox.Refusal{Action: "TerminateSession", Code: sandbox.AccessDenied})
	u.Expect("for i in 1 2; do ssmd exec node true; ssmd close; done; ssmd stop; ssmd doctor >/dev/null; ssmd stop", "")
	equal(t, "calls", len(u.Calls("TerminateSession")), 2)
	u.Expect(`grep -c TerminateSession "$SSMD_STATE_DIR/daemon.log"; ls -A "$SSMD_STATE_DIR/journal"`, "1\n")
	u.Terminate("")
}

func TestForbiddenWithoutACodeIsADenial(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	u.Refuse(sandbox.Refusal{Action: "StartSession", Code: sandbox.Blocked})
	u.Refused("ssmd exec node true", "ACCESS_DENIED", "403", "proxy")
	equal(t, "calls", len(u.Calls("StartSession")), 1)

	var asked atomic.Int64
	forbid := mock(t, func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		w.WriteHeader(http.StatusForbidden)
	})
	for _, setting := range []string{"AWS_ENDPOINT_URL_SSM=" + forbid, "AWS_ENDPOINT_URL_SSM=https://ssm.invalid NO_PROXY= no_proxy= HTTPS_PROXY=" + forbid} {
		u.Refused(setting+" ssmd exec i-0123456789abcdef0 true", "ACCESS_DENIED", "403")
		equal(t, "requests with "+setting, asked.Swap(0), 1)
	}
}

func TestCheckOfOneNodeCostsOneCall(t *testing.T) {
	o := testbed.Options{Simulated: true}
	for i := range 10_000 {
		o.Sandbox.Nodes = append(o.Sandbox.Nodes, sandbox.Node{ID: fmt.Sprint("i-", i), Tags: map[string]string{"Env": "dev"}})
	}
	o.Sandbox.Nodes = append(o.Sandbox.Nodes, sandbox.Node{ID: "mi-1", Tags: map[string]string{"Env": "dev"}}, sandbox.Node{ID: "i-untagged"})
	o.Leftovers = true // looking for each node's processes would take minutes
	m := newTeam(t, o)
	d := m.serve("daemon", "callers: [{name: c, token_sha256: "+hashed("t")+", allow: [{methods: Exec, nodes: tag:Env=dev}]}]")
	m.Env = append(m.Env, "SSMD_ADDR="+d.addr, "SSMD_TOKEN=t")
	calls := func() string {
		return fmt.Sprint(len(m.Calls("GetResources")), len(m.Calls("DescribeInstanceInformation")))
	}
	m.Expect("ssmd exec i-9999 true; ssmd exec mi-1 true", "")
	m.Refused("ssmd exec i-untagged true", "POLICY_DENIED")
	equal(t, "calls for tags and for lists", calls(), "3 0")

	// An identity that was set up without tag:GetResources goes on working.
	m.Refuse(sandbox.Refusal{Action: "GetResources", Code: sandbox.AccessDenied})
	m.Expect("ssmd exec i-1 true", "")
	equal(t, "calls for tags and for lists", calls(), "4 201")
}

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
)

func container(service string, task int, name string) *sandbox.Container {
	return &sandbox.Container{Cluster: "my_shop", Service: service, Task: task, Name: name}
}

func targetOf(c *sandbox.Container) string { return "ecs:my_shop/" + c.TaskID() + "/" + c.Name }

// holdTo gives the sandbox's user the policies of deploy/iam, without their optional statements unless those are named.
func holdTo(t *testing.T, u *testbed.User, files string, optional ...string) {
	t.Helper()
	var all struct{ Statement []map[string]any }
	fill := strings.NewReplacer("REGION", "*", "ACCOUNT", "*", "CLUSTER", "my_shop", "TAG_KEY", "Env", "TAG_VALUE", "prod", "ROLE_NAME", "ops", "KEY_ID", "*")
	for file := range strings.FieldsSeq(files) {
		var one struct{ Statement []map[string]any }
		must(t, json.Unmarshal([]byte(fill.Replace(read(testbed.Root(t)+"/deploy/iam/"+file+".json"))), &one))
		all.Statement = append(all.Statement, slices.DeleteFunc(one.Statement, func(statement map[string]any) bool {
			sid := statement["Sid"].(string)
			return strings.HasPrefix(sid, "OnlyFor") && !slices.Contains(optional, sid)
		})...)
	}
	text, err := json.Marshal(all)
	must(t, err, u.SetPolicy("sandbox", string(text)))
}

func TestContainerWithOnlyBusybox(t *testing.T) {
	t.Parallel()
	node := busyboxNode(t)
	node.Container, node.KMS = container("web", 1, "app"), true
	u := testbed.NewUser(t, testbed.On(node))
	holdTo(t, u, "containers", "OnlyForEncryptedSessions")
	task, there := targetOf(node.Container), testbed.Dir(t)
	u.Write("big", noise(1, 2500_000))
	u.Write("tree/a/b", "b")

	equal(t, "a command", u.Try("echo in | ssmd exec ecs:my_shop/web 'cat; echo e >&2; exit 7'"), testbed.Result{Stdout: "in\n", Stderr: "e\n", Status: 7})
	u.Expect("ssmd put "+task+" big "+there+"/; ssmd get "+task+" "+there+"/big back; cmp big back", "")
	u.Expect("ssmd put -r "+task+" tree "+there+"/; ssmd get -r "+task+" "+there+"/tree copy; diff -r tree copy", "")
	u.Expect("for i in 1 2; do ssmd exec --job j "+task+" 'echo once | tee -a "+there+"/runs'; done; cat "+there+"/runs", "once\nonce\nonce\n")
	u.Refused("ssmd exec --job j ecs:my_shop/web true", "a job needs a task")
	u.Run("for i in $(seq 12); do ssmd exec -n ecs:my_shop/web true & done; wait")
	equal(t, "sessions by default", u.Succeeded("ExecuteCommand"), 1)
	contains(t, u.Run("ssmd status"), task)

	u.Run("ssmd put --parallel 16 " + task + " big " + there + "/again")
	contains(t, u.Run("ssmd doctor ecs:my_shop/web"), "ECS Exec is on", "ends by itself")
	contains(t, u.Run(`echo 'echo $((6*7)); exit' | ssmd shell `+task), "42")
	u.Run("for i in 1 2 3 4 5; do ssmd exec -n --reason $i " + task + " true & done; wait")
	u.Run("ssmd close ecs:my_shop/web")
	equal(t, "sessions left", u.Sessions(""), 0)
	equal(t, "the most at once", u.Counts().PeakSessions, 2)
	equal(t, "calls to SSM", fmt.Sprint(slices.Concat(u.Calls("StartSession"), u.Calls("TerminateSession"), u.Calls("ResumeSession"))), "[]")
}

func TestContainerTunnelsAndSSH(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "python3")
	testbed.Need(t, "ssh")
	u := testbed.NewUser(t, testbed.On(sandbox.Node{Container: container("web", 1, "app")}))
	holdTo(t, u, "containers")
	address := webServer(t, "page")
	contains(t, u.Run(`printf 'GET / HTTP/1.0\r\n\r\n' | ssmd forward ecs:my_shop/web -W `+address), "page")
	u.Refused("ssmd forward --via port ecs:my_shop/web -W "+address+" </dev/null", "--via runner")
	ssh := "ssh -F /dev/null -o LogLevel=error -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o 'ProxyCommand=ssmd proxy ecs:my_shop/web' ssm-user@x "
	equal(t, "ssh", u.Try(ssh+"'echo hi; exit 3'"), testbed.Result{Stdout: "hi\n", Status: 3})
	equal(t, "sessions", u.Succeeded("ExecuteCommand"), 1)
}

func TestServiceMeansOneTaskWhileThatLasts(t *testing.T) {
	t.Parallel()
	broken, first, next := container("web", 1, "app"), container("web", 2, "app"), container("web", 3, "app")
	broken.AgentStopped = true
	o := testbed.On(sandbox.Node{Container: container("pair", 1, "app")}, sandbox.Node{Container: container("pair", 1, "proxy")})
	for _, c := range []*sandbox.Container{broken, next, first} {
		o.Sandbox.Nodes = append(o.Sandbox.Nodes, sandbox.Node{Container: c, Env: []string{fmt.Sprint("TASK=", c.Task)}})
	}
	u := testbed.NewUser(t, o)
	u.Expect("for i in 1 2; do ssmd exec ecs:my_shop/web 'echo $TASK'; done", "2\n2\n")
	equal(t, "lookups while it is warm", len(u.Calls("DescribeTasks")), 1)
	all := u.Try("ssmd exec --ecs my_shop/web 'echo $TASK'")
	contains(t, all.Stdout+all.Stderr, targetOf(first)+": 2\n", targetOf(next)+": 3\n", "1 of 3 nodes failed", "exec agent is not running")
	u.StopTask(*first)
	eventually(t, "the daemon has heard", func() bool { return !strings.Contains(u.Run("ssmd status"), first.TaskID()) })
	u.Expect("ssmd exec ecs:my_shop/web/app 'echo $TASK'", "3\n")
	u.Refused("ssmd exec "+targetOf(first)+" true", "STOPPED")

	u.Refused("ssmd exec ecs:my_shop/pair true", "app, proxy", "AMBIGUOUS_TARGET")
	u.Refused("ssmd exec --ecs my_shop/pair true", "app, proxy")
	u.Refused("ssmd exec ecs:my_shop/pair/db true", "only: app, proxy")
	u.Refused("ssmd exec ecs:my_shop/none true", "NO_SUCH_TARGET")
	u.Refused("ssmd exec ecs:other/web true", "NO_SUCH_TARGET")
	u.Refused("ssmd exec ecs:my_shop//x true", "not of the form")
	contains(t, u.Run("ssmd targets --ecs"), "ecs:my_shop/pair/proxy", "AgentNotRunning")
	equal(t, "a service's rows", strings.Count(u.Run("ssmd targets --ecs my_shop/pair"), "Online"), 2)

	u.Expect("ssmd exec "+next.ID()+" 'echo $TASK'", "3\n")
	equal(t, "the raw form's StartSession", u.Succeeded("StartSession"), 1)
}

func TestContainersAreListedBeyondAPage(t *testing.T) {
	t.Parallel()
	o := testbed.Options{Simulated: true, Leftovers: true}
	for i := range 1050 {
		o.Sandbox.Nodes = append(o.Sandbox.Nodes, sandbox.Node{Container: container("web", i, "app")})
	}
	u := testbed.NewUser(t, o)
	u.Refuse(sandbox.Refusal{Action: "DescribeTasks", Code: sandbox.Throttled, Times: 1})
	u.Expect("ssmd exec --ecs my_shop/web --dry-run true | sort -u | wc -l", "1050\n")
	equal(t, "calls, one of them throttled", len(u.Calls("DescribeTasks")), 12)
}

func TestSilentStartInAContainerKeepsItsPlace(t *testing.T) {
	u := newTeam(t, testbed.On(sandbox.Node{Container: container("web", 1, "app")}))
	u.serve("other", anyCaller)
	other := "SSMD_ADDR=unix://" + u.Home + "/other.yaml.sock ssmd "
	u.Run(other + "exec --reason a ecs:my_shop/web true; " + other + "exec --reason b ecs:my_shop/web true")
	for _, reason := range []string{"c", "c", "d"} {
		u.Refused("ssmd exec --connect-timeout 1s --reason "+reason+" ecs:my_shop/web true", "other people's included")
	}
	equal(t, "starts", u.Succeeded("ExecuteCommand"), 3)
	u.Run(other + "close")
	u.Expect("ssmd exec --reason c ecs:my_shop/web echo served", "served\n")
	equal(t, "starts", u.Succeeded("ExecuteCommand"), 3)
	equal(t, "wedged agents", u.Counts().Wedged, 0)
}

func TestDoctorExplainsContainers(t *testing.T) {
	t.Parallel()
	causes := map[string]sandbox.Container{
		"--enable-execute-command": {ExecOff: true}, "exec agent is not running": {AgentStopped: true},
		"root is read-only": {ReadOnlyRoot: true}, "ssmmessages:CreateControlChannel": {NoPermission: true}, "the image has no shell": {},
	}
	var o testbed.Options
	for cause, c := range causes {
		c.Cluster, c.Service, c.Name = "my_shop", fmt.Sprint("s", hashed(cause)[:8]), "app"
		o.Sandbox.Nodes = append(o.Sandbox.Nodes, sandbox.Node{Container: &c, Without: []string{"sh"}})
	}
	u := testbed.NewUser(t, o)
	for cause := range causes {
		target := "ecs:my_shop/s" + hashed(cause)[:8]
		contains(t, u.Try("ssmd doctor "+target).Stderr, cause)
		u.Refused("ssmd exec "+target+" true", cause)
	}
}

func TestContainersUnderPolicy(t *testing.T) {
	web := container("web", 1, "app")
	m := newTeam(t, testbed.On(sandbox.Node{Container: web}, sandbox.Node{Container: container("db", 1, "app")}))
	d := m.serve("daemon", `callers:
  - {name: old, token_sha256: `+hashed("old")+`, allow: [{methods: ["*"], nodes: ["*"]}]}
  - {name: web, token_sha256: `+hashed("web")+`, allow: [{methods: ["*"], nodes: ["ecs:my_shop/web/*"], features: [ecs]}]}
`)
	m.Env = append(m.Env, "SSMD_ADDR="+d.addr, "SSMD_TOKEN=web")
	m.Refused("SSMD_TOKEN=old ssmd exec ecs:my_shop/web true", `feature "ecs"`)
	m.Refused("SSMD_TOKEN=old ssmd targets --ecs", `feature "ecs"`)
	m.Refused("ssmd exec ecs:my_shop/db true", "POLICY_DENIED")
	m.Expect("ssmd exec "+targetOf(web)+" echo ok; ssmd targets --ecs | grep -c Online", "ok\n1\n")
	contains(t, read(d.auditFile), `"target":"`+targetOf(web)+`","sessions":["ecs-execute-command-`)
}

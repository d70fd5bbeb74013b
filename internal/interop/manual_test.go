package interop

import (
	"fmt"
	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
	. "github.com/ssmd/ssmd/internal/testbed/helpers"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// examples returns the manual's blocks of one language, by page.
func examples(t *testing.T, language string) map[string][]string {
	t.Helper()
	root, blocks := testbed.Root(t), map[string][]string{}
	pages, err := filepath.Glob(root + "/docs/*.md")
	Must(t, err)
	for _, page := range append(pages, root+"/README.md", root+"/ansible/README.md") {
		for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(Read(page), -1) {
			name := strings.TrimPrefix(page, root+"/")
			blocks[name] = append(blocks[name], match[1])
		}
	}
	return blocks
}

// manualNode has what the examples name. Its programs only stand in.
func manualNode() sandbox.Node {
	return sandbox.Node{
		ID: webID, Isolated: true, Tags: map[string]string{"Name": "db", "Env": "prod", "Role": "web"},
		Setup: `id postgres || useradd -m postgres; mkdir /etc/app; echo log >/var/log/syslog
			for program in psql pg_dump systemctl vacuumdb; do printf '#!/bin/sh\ncat\n' >/usr/local/bin/$program; chmod 755 /usr/local/bin/$program; done
			cp /usr/local/bin/psql /usr/local/bin/migrate
			mount -t tmpfs tmpfs /var/tmp; mount -t tmpfs tmpfs /srv; su ssm-user -c 'git init -q --bare ~/repo.git'`,
		Path: "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
	}
}

func newManualReader(t *testing.T, o testbed.Options) *Team {
	m := NewTeam(t, o)
	testbed.Heavy(t)
	for name, content := range map[string]string{
		"app.conf": "a", "app.msi": "m", "file": "f", "query.sql": "q", "site/index": "i", "nodes.txt": webID, "bin/pg_dump": "#!/bin/sh\necho dump",
		"check.sh": "ls $1",
		"bin/psql": "#!/bin/sh\n", "bin/pgbench": "#!/bin/sh\n", // the tests of tunnels run the real ones
		"site.yml": "[{hosts: all, gather_facts: false, tasks: [{ping: }]}]",
	} {
		m.Write(name, content)
	}
	m.Run(`cp "$(command -v ssmd)" bin; cp -R ` + testbed.Root(t) + "/ansible .; echo " + webID + " ansible_python_interpreter=/usr/bin/python3 >inventory")
	m.Env = append(m.Env, "ANSIBLE_INVENTORY="+m.Home+"/inventory", "ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3",
		"PATH="+m.Home+"/bin:"+filepath.Dir(testbed.NeedSetting(t, "SSMD_TEST_AWS"))+":"+os.Getenv("PATH"))
	return m
}

func TestManualCommands(t *testing.T) {
	for _, program := range []string{"ansible-playbook", "rsync", "git", "sftp", "openssl"} {
		testbed.Need(t, program)
	}
	there := testbed.Dir(t)
	Must(t, os.MkdirAll(there+"/Program Files/App", 0o755))
	Write(t, there+"/ipconfig", "#!/bin/sh\n")
	Must(t, os.Chmod(there+"/ipconfig", 0o755))
	windows := sandbox.Node{ID: "i-windows", Windows: true, Path: there + ":/usr/bin:/bin", Env: []string{"TMPDIR=" + there}}
	bastion := sandbox.Node{ID: "i-bastion", Isolated: true, Tags: map[string]string{"Name": "bastion", "Role": "bastion"}}
	m := newManualReader(t, testbed.On(manualNode(), windows, bastion))
	for _, program := range []string{"ssh", "scp"} { // OpenSSH does not look in $HOME
		m.Write("bin/"+program, fmt.Sprintf("#!/bin/sh\nexec %s -F %s/.ssh/config \"$@\"\n", testbed.Need(t, program), m.Home))
	}
	m.Run("mkdir .ssh; touch .ssh/config; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519")
	free := func(before, after string) string { return fmt.Sprint(before, freePort(t), after) }
	concrete := strings.NewReplacer(
		"TARGET", webID, "NODE", windows.ID, "COMMAND...", "true", "/tmp/", "/var/tmp/",
		"Get-Service", "Get-Process", `C:\`, `Temp:\`, // the model of Windows has neither
		"ssmd sandbox   ", "mkfifo up; ssmd sandbox >exports 2>up & read -r line <up; kill $!; wait $! ",
		"--targets - uptime", "--targets - 'exit 0'", // for both kinds of node
		"-L 5432:", free("-L ", ":"), "-L 6379:", free("-L ", ":"), "-R 8080:", free("-R ", ":"), "2222", free("", ""),
		"1080", free("", ""), "wiki.internal:8000", webServer(t, "wiki"),
	)
	m.Write("ssmd-tunnels.yaml", regexp.MustCompile(`(local|dynamic): \d+`).ReplaceAllString(examples(t, "yaml")[tunnelsPage][0], "$1: 0"))
	Equal(t, "saved tunnels", len(Tunnels(t, m.User, "up")), 3)
	ran := 0
	pages := examples(t, "sh")
	delete(pages, fleetsPage)
	for _, page := range slices.Sorted(maps.Keys(pages)) {
		for line := range strings.Lines(strings.Join(pages[page], "")) {
			switch {
			case regexp.MustCompile(`^(\w+=\S+ )?go `).MatchString(line): // the tests and the benchmark themselves
			case strings.HasPrefix(line, "ssmd serve"): // TestManualConfigs
			case staysUp(line):
				m.Run(`: >said; (exec ` + concrete.Replace(line) + `) 2>said & trap 'kill $!; wait' EXIT
					until grep -q ready said; do kill -0 $! || { cat said; exit 1; }; sleep 0.1; done`)
			default:
				if got := m.Try(concrete.Replace(line)); got.Status != 0 {
					t.Errorf("%s: %s%+v", page, line, got)
				}
				ran++
			}
		}
	}
	Fired(t, "examples were found", ran/30)
}

const fleetsPage, tunnelsPage, iamPage = "docs/fleets.md", "docs/tunnels.md", "docs/iam.md"

func TestManualOfFleetsRunsAsWritten(t *testing.T) {
	t.Parallel()
	testbed.Heavy(t)
	u := testbed.NewUser(t, testbed.Options{})
	u.Write("page.sh", strings.Join(examples(t, "sh")[fleetsPage], ""))
	shown := AtTerminal(t, u, "ssmd sandbox --quick -- sh -e page.sh </dev/null; echo status $?", "123456")
	Contains(t, shown, "1 of 5 nodes failed", "not reached: demo-freeze demo-kms demo-old demo-sh", "stopped\n", "0 of 5 nodes failed")
	Contains(t, shown, "billing: ", "cache", "ecs:demo/", "Filesystem", "\nstatus 0\n")
}

func TestTheColleagueWhoMayOnlyLookRunsAsWritten(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "openssl")
	u := testbed.NewUser(t, testbed.Options{})
	const awaitDaemon = "until grep -qs listening serve.log; do kill -0 $! || exit; sleep 0.1; done"
	patient := strings.NewReplacer("7443", fmt.Sprint(freePort(t)), "sleep 1", awaitDaemon)
	u.Write("page.sh", patient.Replace(examples(t, "bash")["docs/security.md"][0]))
	shown := u.Run("mkdir trial; cd trial; ssmd sandbox --quick -- bash ../page.sh </dev/null 2>&1")
	Contains(t, shown, "Filesystem", "started\n", "POLICY_DENIED")
	Equal(t, "the log", Read(u.Home+"/trial/logs/app.log"), "started\n")
}

func TestTheFirstExamplesOfCopiesDoWhatTheySay(t *testing.T) {
	u := newManualReader(t, testbed.On(manualNode()))
	blocks := examples(t, "sh")["docs/files.md"]
	u.Run(`mkdir site/.git; touch site/.git/HEAD; ssmd exec db --user root 'mkdir -p /srv/www/uploads; touch /srv/www/old /srv/www/uploads/photo
		head -c 2000000 /dev/urandom >/var/log/syslog'`)
	Contains(t, u.Run(blocks[0]), "removed   /srv/www/old", "new       /srv/www/index")
	u.Expect("ssmd exec db 'cd /srv/www; find . -type f | sort'", "./index\n./uploads/photo\n")

	u.Run(blocks[1] + "ssmd exec db --user root 'echo one more line >>/var/log/syslog'")
	before := u.Counts().BytesOut
	u.Run(blocks[1])
	Equal(t, "little has come", u.Counts().BytesOut-before < 10_000, true)
	u.Expect("ssmd exec db --user root cat /var/log/syslog | cmp - logs/"+webID+"/syslog", "")
}

func staysUp(line string) bool {
	return strings.HasPrefix(line, "ssmd proxy") || strings.HasPrefix(line, "ssmd forward") && !strings.Contains(line, " -- ")
}

func TestManualConfigs(t *testing.T) {
	testbed.Need(t, "ansible-playbook")
	o := testbed.On(manualNode(), sandbox.Node{ID: "i-staging", Tags: map[string]string{"Env": "staging"}})
	o.Sandbox.Documents = []string{"RunAsApp"}
	m := newManualReader(t, o)
	m.Run("cp server.pem server.key; cp ca.pem callers-ca.pem; ansible-galaxy collection install ./ansible")
	Certify(t, m.User, "ci.example.com", m.CA, time.Hour)
	local := strings.NewReplacer("/run/ssmd", m.Home, "/var/log/ssmd", m.Home, `":7443"`, `"127.0.0.1:0"`, ":9464", ":0")
	for page, blocks := range examples(t, "yaml") {
		for _, block := range blocks {
			switch {
			case page == "docs/daemon.md":
				m.Write("ssmd.yaml", local.Replace(block))
				m.Expect(`ssmd serve --config ssmd.yaml --check; ssmd serve --config ssmd.yaml 2>log & trap 'kill $!; wait' EXIT
					until grep -qs 'serving metrics' log; do kill -0 $!; sleep 0.1; done
					SSMD_ADDR=$(grep listening log | grep -o '127[0-9.:]*') SSMD_TLS_CERT=ci.example.com.pem ssmd exec --tag Env=staging echo ok`, "i-staging: ok\n")
			case strings.Contains(block, " aws: "): // TestThreeRoles
			case page == "docs/security.md":
				d := m.Serve("security", block)
				m.Expect("ssmd serve --check --config security.yaml; SSMD_TOKEN=test ssmd exec --addr "+d.Addr+" --document RunAsApp --tag Env=prod echo ok", webID+": ok\n")
			case page == tunnelsPage: // TestManualCommands
			case strings.Contains(block, inventoryStart):
				Contains(t, m.Run("ansible role_web -m ping -i "+m.Write("prod.ssmd.yml", block)), "db | SUCCESS")
			case strings.HasPrefix(block, "- "):
				m.Write("tasks.yml", block)
				m.Run("ansible all -c ssmd.ssm.ssmd -m include_tasks -a tasks.yml; ssmd exec " + webID + " test -e /srv/site/index")
			default:
				Contains(t, m.Run("ansible all -m ping -e @"+m.Write("vars.yml", block)), "pong")
			}
		}
	}
}

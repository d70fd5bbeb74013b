package main

import (
	"os"
	"time"

	"github.com/ssmd/ssmd/internal/conformance"
)

// proxy sets OpenSSH through `ssmd proxy` beside OpenSSH to an sshd over SSM. Each sample is a new connection.
func proxy(rtt time.Duration) {
	w := oneNode(rtt)
	defer w.close()
	peerConfig, hasSSH := w.sshConfig()
	if !hasSSH {
		return
	}
	ourConfig := w.write("proxy_config", []byte(w.run("ssmd", "ssh-config")))
	random, log := w.write("random", conformance.Noise(1, 16<<20)), w.write("log", logText(16<<20))
	w.run("ssmd", "exec", "node", "true")

	header("Work", "Through `ssmd proxy`", "Over SSM", "Ratio")
	inTurns := func(work string, samples int, program string, args ...string) {
		var times [2][]float64
		for range samples {
			for i, config := range []string{ourConfig, peerConfig} {
				argv := append([]string{program, "-F", config, "-o", "ControlPath=none", "-o", "HostName=node"}, args...)
				times[i] = append(times[i], seconds(func() { w.run(argv...) }))
				if program == "scp" {
					check(os.Remove(w.dir + "/copy"))
				}
			}
		}
		ours, peers := median(times[0]), median(times[1])
		row("%s | %.3f s | %.3f s | %.2f×", work, ours, peers, ours/peers)
	}
	inTurns("`ssh NODE true`", 11, "ssh", "node.ssmd", "true")
	inTurns("scp of 16 MiB of random bytes, up", *slowRounds, "scp", random, "node.ssmd:"+w.dir+"/copy")
	inTurns("The same, down", *slowRounds, "scp", "node.ssmd:"+random, "copy")
	inTurns("scp of 16 MiB of log text, down", *slowRounds, "scp", "node.ssmd:"+log, "copy")
}

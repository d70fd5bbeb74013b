package transfer

import (
	"embed"
	"strings"
	"sync"

	"github.com/ssmd/ssmd/session"
)

//go:embed scripts
var sources embed.FS

// checksumPrefix starts the line on stderr that has the SHA-256 of inline contents.
const checksumPrefix = "sha256 "

// script is the names of the files in scripts/ that run as one, after common.
type script string

const (
	putSmall    script = "place prepare receive publish"
	putSmallTar script = "place prepare receive publish_tree"
	putCheck    script = "place prepare"
	putPrepare  script = "place prepare guard"
	putRange    script = "place receive"
	putTouch    script = "place touch"
	putDiscard  script = "place discard"
	putPublish  script = "place publish"
	putUntar    script = "place publish_tree"
	putDevice   script = "place device"
	putFromS3   script = "place s3"

	getOpen    script = "open"
	getRange   script = "range"
	getRecheck script = "recheck"
	callS3     script = "s3"
)

var commands sync.Map

func (s script) command() session.Command {
	command, ok := commands.Load(s)
	if !ok {
		command = session.Command{Line: s.source(".sh"), PowerShell: s.source(".ps1")}
		commands.Store(s, command)
	}
	return command.(session.Command)
}

// source joins the files without their comments.
func (s script) source(extension string) string {
	var text strings.Builder
	for name := range strings.FieldsSeq("common " + string(s)) {
		file, _ := sources.ReadFile("scripts/" + name + extension) // a test checks that each exists
		for line := range strings.Lines(string(file)) {
			line = strings.TrimLeft(line, "\t")
			if line[0] != '#' {
				text.WriteString(line)
			}
		}
	}
	return text.String()
}

// Command ssmd runs commands and copies files over AWS Session Manager.
package main

import (
	"os"

	"github.com/ssmd/ssmd/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }

// Package textfile reads text as people's editors save it.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSize leaves room for a million nodes by their ARNs.
const maxSize = 128 << 20

// A file that was joined from others has marks inside, and one from a web page has hard spaces.
var plain = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "", "\u00a0", " ")

// Read returns a file as UTF-8 with line feeds.
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return ReadFrom(file, path)
}

// ReadFrom is Read for a stream, which errors call name.
func ReadFrom(r io.Reader, name string) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxSize {
		return "", fmt.Errorf("%s is over the limit of %d MiB", name, maxSize>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	return plain.Replace(string(text)), err
}

package phases

import (
	"bytes"
	"encoding/xml"
	"strconv"
	"strings"
	"unicode/utf16"
)

const maxCLIXML = 4 << 20

var clixmlHeader, clixmlOpen, clixmlClose = []byte("#< CLIXML"), []byte("<Objs "), []byte("</Objs>")

// clixml turns the XML that a nested PowerShell writes to stderr into plain
// text. It passes all else, and everything until it has seen the header.
type clixml struct {
	held      []byte
	announced bool
}

func (c *clixml) filter(data []byte) (plain []byte) {
	for c.held = append(c.held, data...); ; {
		at, mark := bytes.Index(c.held, clixmlHeader), clixmlHeader
		if open := bytes.Index(c.held, clixmlOpen); c.announced && open >= 0 && (at < 0 || open < at) {
			at, mark = open, clixmlOpen
		}
		if at < 0 {
			at, mark = len(c.held)-partialSuffix(c.held, clixmlHeader), nil
			if c.announced {
				at = min(at, len(c.held)-partialSuffix(c.held, clixmlOpen))
			}
		}
		plain, c.held = append(plain, c.held[:at]...), c.held[at:]
		isHeader, end := bytes.Equal(mark, clixmlHeader), clixmlClose
		if isHeader {
			end = []byte{'\n'}
		}
		size := bytes.Index(c.held, end) + len(end)
		switch {
		case mark == nil || size < len(end) && len(c.held) < maxCLIXML:
			return plain
		case size < len(end):
			return append(plain, c.flush()...)
		case !isHeader:
			plain = append(plain, clixmlText(c.held[:size])...)
		}
		c.held, c.announced = c.held[size:], true
	}
}

func (c *clixml) flush() (rest []byte) {
	rest, c.held = c.held, nil
	return rest
}

// clixmlText keeps errors, warnings and the like, and drops progress.
func clixmlText(document []byte) []byte {
	var objects struct {
		Strings []struct {
			Stream string `xml:"S,attr"`
			Text   string `xml:",chardata"`
		} `xml:"S"`
	}
	if xml.Unmarshal(document, &objects) != nil {
		return document
	}
	var text []byte
	for _, s := range objects.Strings {
		line := unescapeCLIXML(s.Text)
		if strings.EqualFold(s.Stream, "error") {
			text = append(text, line...)
		} else {
			text = append(text, strings.ToUpper(s.Stream)+": "+line+"\r\n"...)
		}
	}
	return text
}

// unescapeCLIXML reads _xHHHH_ as a UTF-16 unit.
func unescapeCLIXML(text string) string {
	var units []uint16
	for runes := []rune(text); len(runes) > 0; runes = runes[1:] {
		if len(runes) >= 7 && string(runes[:2]) == "_x" && runes[6] == '_' {
			if unit, err := strconv.ParseUint(string(runes[2:6]), 16, 16); err == nil {
				units, runes = append(units, uint16(unit)), runes[6:]
				continue
			}
		}
		units = utf16.AppendRune(units, runes[0])
	}
	return string(utf16.Decode(units))
}

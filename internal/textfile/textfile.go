// Package textfile reads text as people's editors save it.
package textfile

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// Decode returns UTF-8 with line feeds, whatever the byte-order mark and line ends were.
func Decode(data []byte) string {
	text := string(data)
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if rest, ok := bytes.CutPrefix(data, []byte(mark)); ok {
			units := make([]uint16, len(rest)/2)
			for i := range units {
				units[i] = order.Uint16(rest[2*i:])
			}
			text = string(utf16.Decode(units))
		}
	}
	return strings.NewReplacer("\uFEFF", "", "\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(text)
}

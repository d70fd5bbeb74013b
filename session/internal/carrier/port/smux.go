package port

import (
	"encoding/binary"
	"fmt"
)

// Version 1 of smux has a header of version, command, length and stream, in little-endian order.
const (
	smuxVersion = 1
	headerSize  = 8

	cmdOpen  = 0
	cmdClose = 1
	cmdData  = 2
	cmdNop   = 3
)

func appendFrame(dst []byte, command byte, stream uint32, data []byte) []byte {
	dst = append(dst, smuxVersion, command)
	dst = binary.LittleEndian.AppendUint16(dst, uint16(len(data)))
	dst = binary.LittleEndian.AppendUint32(dst, stream)
	return append(dst, data...)
}

// parser passes a frame's data on as it comes, as one frame spans up to 32 of the agent's.
type parser struct {
	header []byte
	stream uint32
	left   int // of the current frame's data
}

func (p *parser) feed(input []byte, handle func(command byte, stream uint32, data []byte)) error {
	for len(input) > 0 {
		if p.left > 0 {
			n := min(p.left, len(input))
			handle(cmdData, p.stream, input[:n])
			p.left -= n
			input = input[n:]
			continue
		}
		n := min(headerSize-len(p.header), len(input))
		p.header = append(p.header, input[:n]...)
		input = input[n:]
		if len(p.header) < headerSize {
			break
		}
		version, command := p.header[0], p.header[1]
		if version != smuxVersion || command > cmdNop {
			return fmt.Errorf("the agent sent %x in place of an smux header", p.header)
		}
		p.stream = binary.LittleEndian.Uint32(p.header[4:])
		if command == cmdData {
			p.left = int(binary.LittleEndian.Uint16(p.header[2:]))
		} else {
			handle(command, p.stream, nil)
		}
		p.header = p.header[:0]
	}
	return nil
}

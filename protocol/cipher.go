package protocol

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
)

// DataKeySize is the number of bytes to ask of KMS GenerateDataKey.
const DataKeySize = 64

// sessionCipher is AES-256-GCM with a random nonce in front. The data key's
// first half protects what the agent sends, the second what the client sends.
type sessionCipher struct {
	inbound, outbound cipher.AEAD
}

func newSessionCipher(dataKey []byte) (*sessionCipher, error) {
	if len(dataKey) != DataKeySize {
		return nil, fmt.Errorf("the KMS data key has %d bytes, want %d", len(dataKey), DataKeySize)
	}
	inbound, errIn := newGCM(dataKey[:DataKeySize/2])
	outbound, errOut := newGCM(dataKey[DataKeySize/2:])
	return &sessionCipher{inbound, outbound}, errors.Join(errIn, errOut)
}

func newGCM(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (c *sessionCipher) seal(plain []byte) []byte {
	return c.outbound.Seal(nil, nil, plain, nil)
}

func (c *sessionCipher) open(sealed []byte) ([]byte, error) {
	plain, err := c.inbound.Open(nil, nil, sealed, nil)
	if err != nil {
		return nil, fmt.Errorf("a frame from the agent does not decrypt: %w", err)
	}
	return plain, nil
}

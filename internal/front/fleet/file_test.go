package fleet

import (
	"strings"
	"testing"
)

func TestTargetsAsAWSPrintsThem(t *testing.T) {
	for text, want := range map[string]string{
		"i-1\ti-2\n":                         "i-1|i-2",
		"i-1 i-2\t# both\n\nmi-3\n":          "i-1|i-2|mi-3",
		"demo\tdemo-sh\n":                    "demo|demo-sh",
		"name: web 1 # first\ni-2":           "name:web 1|i-2",
		"[\n  \"i-1\",\n  \"name:a b\"\n]\n": "i-1|name:a b",
		`[["i-1", "i-2"], [], [["i-3"]]]`:    "i-1|i-2|i-3",
		"\"i-1\"\n":                          "i-1",
	} {
		if got, err := parseTargets("f", text); err != nil || strings.Join(got, "|") != want {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func TestOtherShapesOfTargetsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"i-1,i-2":                     "f:1: \"i-1,i-2\" is not one node's id, and looks like CSV",
		"i-1\ni-2;web":                "f:2: \"i-2;web\" is not one node's id, and looks like CSV",
		"\"i-1\"\n\"i-2\"\n":          "CSV",
		"InstanceId\ni-1":             "heading",
		"Id\tState\ni-1\trunning":     "f:2: \"running\" beside an id looks like another column",
		"------\n|  i-1  |":           "table",
		"ID   NAME\ni-1  web":         "table",
		"- i-1\n- i-2":                "list",
		`[["i-1", "running"]]`:        "another column",
		`{"InstanceIds": ["i-1"]}`:    "objects",
		`[{"InstanceId": "i-1"}]`:     "--query",
		`["i-1", null]`:               "other values",
		"[web]\ni-1":                  "starts as JSON",
		"[]":                          "names no node",
		"":                            "names no node",
		"i-1\x00":                     "not one node's id",
		"\"Instance ID\",\"Name\"\n1": "CSV",
	} {
		if got, err := parseTargets("f", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %q, %v; want %s", text, got, err, want)
		}
	}
}

package pgformat

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

func outboxInsert(payload, number string) *pgsource.Change {
	text := builtin("text", -1)
	c := insertOf(values("1", "order", "17", payload, number), pgsource.Column{Name: "id", Type: text}, pgsource.Column{Name: "aggregatetype", Type: text},
		pgsource.Column{Name: "aggregateid", Type: text}, pgsource.Column{Name: "payload", Type: text}, pgsource.Column{Name: "n", Type: builtin("int4", -1)})
	if number == "" {
		c.After[4] = pgsource.Value{}
	}
	return c
}

func TestAPayloadIsExpandedIfConnectsTypesCanHoldIt(t *testing.T) {
	f := newFormat(t, steps(EventRouter{Expand: true}.Step()))
	for payload, want := range map[string]string{
		`{"a": 1.50, "gone": null, "none": [], "o": {}}`: `{"a":1.50,"o":{}}`, `{"a": 1, "\u0061": 2}`: `{"a":2}`,
		`{"l": [{"a": 1, "e": []}, {"b": {"c": "x"}, "e": [true]}, null]}`: `{"l":[{"a":1,"e":[],"b":null},{"a":null,"e":[true],"b":{"c":"x"}},null]}`,
		`{"l": [1, "a"]}`: "", `{"l": [1, 2.5]}`: "", `{"l": [1, 5000000000]}`: "", `{"o": {"l": [null]}}`: "", `{"n": 9223372036854775808}`: "", `[1]`: "", `{"a":`: "", ``: "",
	} {
		if want == "" {
			want = quote(payload)
		}
		assert.Equal(t, want, string(encodeAll(t, f.Encode, outboxInsert(payload, ""))[0].Value))
	}
}

func TestEachOutboxEventHasItsOwnSchema(t *testing.T) {
	router := EventRouter{Expand: true, KeepNulls: true, SchemaVersion: "n", Fields: []Placed{{"id", "id"}}}
	f := newFormat(t, Config{Value: JSON(true), Steps: []Step{router.Step()}})
	for _, event := range [][3]string{
		{`{"a":1}`, "2", `{"type":"int32","optional":true,"field":"a"}],"optional":true,"name":"payload","field":"payload"}.*"name":"p.public.t.order.Value","version":2}`},
		{`{"a":null}`, "", `{"type":"bytes","optional":true,"field":"a"}.*"name":"p.public.t.order.Value"}`},
		{`text`, "0", `{"type":"string","optional":true,"field":"payload"}.*"version":0}`},
	} {
		assert.Regexp(t, event[2], string(encodeAll(t, f.Encode, outboxInsert(event[0], event[1]))[0].Value))
	}
}

func TestAnOutboxRowChoosesItsPartition(t *testing.T) {
	f := newFormat(t, steps(When(func(topic string) bool { return topic == "p.public.t" }, EventRouter{Partition: "n"}.Step())))
	for number, want := range map[string]int32{"3": 3, "0": 0, "": -1, "-2": -2} {
		c := outboxInsert("x", number)
		assert.Equal(t, want, encodeAll(t, f.Encode, c)[0].Partition)
		assert.Equal(t, number == "-2", rejected(c))
	}
	other := narrowInsert()
	other.Table.Name = "other"
	assert.Equal(t, int32(-1), encodeAll(t, f.Encode, other)[0].Partition)
	for _, key := range []string{`{"id":1}`, `not a key of this table`} {
		var deletes []producer.Record
		require.NoError(t, f.Delete(t.Context(), other, &producer.Record{Key: []byte(key)}, collect(&deletes)))
		assert.Equal(t, int32(-1), deletes[0].Partition)
	}
	for _, router := range []EventRouter{{Partition: "id"}, {SchemaVersion: "id", Fields: []Placed{{"n", "n"}}}} {
		_, err := newFormat(t, steps(router.Step())).Route(outboxInsert("", "").Table)
		require.ErrorContains(t, err, "must be an integer")
	}
}

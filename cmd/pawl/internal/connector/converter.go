package connector

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/pipeline/pgsource/pgavro"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

const (
	jsonConverter   = "org.apache.kafka.connect.json.JsonConverter"
	stringConverter = "org.apache.kafka.connect.storage.StringConverter"
	avroConverter   = "io.confluent.connect.avro.AvroConverter"
)

// readConverter reads the converter of "key" or "value".
func (c *Connector) readConverter(file section, part string, given Given) func() pgformat.Converter {
	key, s := part+".converter", file.in(part+".converter.")
	always := func(c pgformat.Converter) func() pgformat.Converter { return func() pgformat.Converter { return c } }
	class := avroConverter
	switch {
	case given.Format == "avro" && file.text(key, avroConverter) == avroConverter && given.Registry.Properties == "":
	case given.Format != "":
		if named := file.text(key, ""); named != "" && (given.Format != "avro" || named != avroConverter) {
			c.Differences = append(c.Differences, "--format takes the place of "+key+", so each "+part+" may get other bytes than Debezium gave it.")
		}
		if file.ignore(part + `\.converter(\..*)?`); given.Format != "avro" {
			return always(pgformat.JSON(given.Format == "debezium-schema"))
		}
	case file.text(key, "") == "" && file.text("key.converter", "")+file.text("value.converter", "") != "":
		s.ignore(".*")
		file.refuse(key, "it is not in this file, so the worker's applies; copy it from there with its settings, since --format would also replace the other converter")
		return nil
	case file.text(key, "") == "":
		s.ignore(".*")
		file.refuse(key, "it is not in this file, so the worker's applies; add it, or give --format: "+
			"debezium-schema for the JSON converter, debezium for that with schemas.enable=false, or avro")
		return nil
	default:
		class = file.choice(key, jsonConverter, stringConverter, avroConverter,
			"org.apache.kafka.connect.converters.ByteArrayConverter", "io.debezium.converters.BinaryDataConverter", "io.debezium.converters.ByteArrayConverter")
		if !strings.EqualFold(class, file.text(key, "")) {
			s.ignore(".*")
		}
	}
	if class != jsonConverter {
		s.ignore(`schemas\.enable`)
	}
	switch class {
	case jsonConverter:
		s.ignore(`schemas\.cache\.size|schema\.registry\.url`)
		s.choice("replace.null.with.default", "false")
		schemas := !s.isFalse("schemas.enable")
		if s.choice("decimal.format", "BASE64", "NUMERIC") == "NUMERIC" {
			return always(pgformat.JSONWithNumbers(schemas))
		}
		return always(pgformat.JSON(schemas))
	case stringConverter:
		s.choice("encoding", "UTF-8", "UTF8")
		return always(pgformat.String())
	case avroConverter:
		if c.Avro = true; given.Registry.Properties == "" {
			return readRegistry(s, given.Registry.URL)
		}
		s.ignore(".*")
		converter, err := given.Registry.Converter()
		if err != nil {
			file.refuse(key, "%v", err)
		}
		return converter
	}
	s.ignore(`delegate\.converter\.type.*`) // which is for heartbeats
	return always(pgformat.Bytes())
}

// Registry is what the flags say of a schema registry.
type Registry struct {
	URL string
	// Properties names a file with the settings of Confluent's client.
	Properties string
}

// Converter returns the maker of Avro converters.
func (r Registry) Converter() (_ func() pgformat.Converter, err error) {
	s := newFile(nil)
	if r.Properties != "" {
		if s, err = readFile(r.Properties); err != nil {
			return nil, fmt.Errorf("--schema-registry-properties: %w", err)
		}
	} else if r.URL == "" {
		return nil, errors.New("--format avro needs --schema-registry URL")
	}
	converter := readRegistry(s, r.URL)
	s.ignore(`(bootstrap|security|sasl|ssl|session|client)\..*|acks`) // the brokers' client may share the file
	if err := s.err(); err != nil {
		return nil, fmt.Errorf("the schema registry: %w", err)
	}
	return converter, nil
}

const registryTimeout = 30 * time.Second

func readRegistry(s section, givenURL string) func() pgformat.Converter {
	const urlKey = "schema.registry.url"
	urls := s.list(urlKey, "")
	if givenURL != "" {
		urls = strings.Split(givenURL, ",")
	}
	if len(urls) == 0 {
		s.refuse(urlKey, "it is required, unless --schema-registry is given")
	}
	userInfo := cmp.Or(s.text("basic.auth.user.info", ""), s.text("schema.registry.basic.auth.user.info", ""))
	for i, text := range urls {
		switch u, err := url.Parse(strings.TrimSpace(text)); {
		case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@"):
			s.refuse(urlKey, "it, or --schema-registry, must be a URL that starts with http:// or https://")
		case u.User != nil && givenURL != "":
			s.refuse(urlKey, "--schema-registry must not hold a password; put basic.auth.user.info in a file for --schema-registry-properties")
		default:
			if password, _ := u.User.Password(); u.User != nil {
				userInfo, u.User = cmp.Or(userInfo, u.User.Username()+":"+password), nil
			}
			urls[i] = u.String()
		}
	}
	options := []sr.ClientOpt{sr.URLs(urls...), sr.UserAgent("pawl"), sr.HTTPClient(readHTTPClient(s.in("schema.registry.")))}
	s.choice("basic.auth.credentials.source", "USER_INFO", "URL")
	s.choice("bearer.auth.credentials.source", "STATIC_TOKEN")
	if user, password, _ := strings.Cut(userInfo, ":"); userInfo != "" {
		options = append(options, sr.BasicAuth(user, password))
	}
	if token := s.text("bearer.auth.token", ""); token != "" {
		options = append(options, sr.BearerToken(token))
	}
	for key, only := range map[string]string{
		"key.subject.name.strategy": topicNames, "value.subject.name.strategy": topicNames, "connect.meta.data": "true",
		"use.latest.version": "false", "normalize.schemas": "false", "scrub.invalid.names": "false", "ignore.default.for.nullables": "true",
	} {
		s.choice(key, only)
	}
	s.ignore(`enhanced\.avro\.schema\.support|schemas\.cache\.config|max\.schemas\.per\.subject`)
	var settings []pgavro.Option
	if s.isFalse("auto.register.schemas") {
		settings = append(settings, pgavro.WithoutRegistering())
	}
	client, err := sr.NewClient(options...)
	if err != nil && len(urls) > 0 {
		s.refuse(urlKey, "%v", err)
	}
	return func() pgformat.Converter { return pgavro.Converter(client, settings...) }
}

const topicNames = "io.confluent.kafka.serializers.subject.TopicNameStrategy"

func readHTTPClient(s section) *http.Client {
	values := map[string]string{}
	for _, key := range s.in("ssl.").keys() {
		values["ssl."+key] = s.raw("ssl." + key)
	}
	config, known, err := connect.ReadTLS("its TLS", values)
	if err != nil {
		s.refuse("ssl.*", "%v", err)
	}
	for key := range values {
		s.used[s.prefix+key] = err != nil || known[key]
	}
	// A stream asks the registry once for each schema, so no connection is worth keeping.
	return &http.Client{Timeout: registryTimeout, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true}}
}

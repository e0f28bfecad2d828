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

const replaceNull = "replace.null.with.default"

// readConverter reads the converter of "key" or "value".
func (c *Connector) readConverter(file section, part string, given Given) (converter pgformat.Converter) {
	key, s := part+".converter", file.in(part+".converter.")
	class := avroConverter
	switch named := file.text(key, ""); {
	case given.Format == "avro" && cmp.Or(named, avroConverter) == avroConverter && given.Registry.Properties == "":
	case given.Format != "":
		if named != "" && (given.Format != "avro" || named != avroConverter) {
			c.Differences = append(c.Differences, "--format takes the place of "+key+", so each "+part+" may get other bytes than Debezium gave it.")
		}
		converter = pgformat.JSON(given.Format == "debezium-schema")
		converter.DefaultForNull = !s.isFalse(replaceNull)
		if s.ignore(".*"); given.Format != "avro" {
			return converter
		}
	case named == "":
		advice := "add it, or give --format: debezium-schema for the JSON converter, debezium for that with schemas.enable=false, or avro"
		if file.text("key.converter", "")+file.text("value.converter", "") != "" {
			advice = "copy it from there with its settings, since --format would also replace the other converter"
		}
		s.ignore(".*")
		file.refuse(key, "it is not in this file, so the worker's applies; %s", advice)
		return converter
	default:
		class = file.choice(key, jsonConverter, stringConverter, avroConverter,
			"org.apache.kafka.connect.converters.ByteArrayConverter", "io.debezium.converters.BinaryDataConverter", "io.debezium.converters.ByteArrayConverter")
		if !strings.EqualFold(class, named) {
			s.ignore(".*")
		}
	}
	switch class {
	case jsonConverter:
		s.ignore(`schemas\.cache\.size|schema\.registry\.url`)
		converter = pgformat.JSON(!s.isFalse("schemas.enable"))
		converter.DefaultForNull, converter.DecimalNumbers = !s.isFalse(replaceNull), s.choice("decimal.format", "BASE64", "NUMERIC") == "NUMERIC"
	case stringConverter:
		s.choice("encoding", "UTF-8", "UTF8")
		converter = pgformat.String()
	case avroConverter:
		var err error
		keepsNulls := s.isTrue("ignore.default.for.nullables") || given.Format != "" && s.isFalse(replaceNull)
		if c.Avro = true; given.Registry.Properties == "" {
			converter = readRegistry(s, given.Registry.URL)
		} else if converter, err = given.Registry.Converter(); err != nil {
			file.refuse(key, "%v", err)
		}
		converter.DefaultForNull = !keepsNulls
	default:
		s.ignore(`delegate\.converter\.type.*`) // which is for heartbeats
		converter = pgformat.Bytes()
	}
	s.ignore(`schemas\.enable|` + replaceNull)
	return converter
}

// Registry is what the flags say of a schema registry.
type Registry struct {
	URL string
	// Properties names a file with the settings of Confluent's client.
	Properties string
}

// Converter returns the Avro converter.
func (r Registry) Converter() (converter pgformat.Converter, err error) {
	s := newFile(nil)
	if r.Properties != "" {
		if s, err = readFile(r.Properties); err != nil {
			return converter, fmt.Errorf("--schema-registry-properties: %w", err)
		}
	} else if r.URL == "" {
		return converter, errors.New("--format avro needs --schema-registry URL")
	}
	converter = readRegistry(s, r.URL)
	s.ignore(`(bootstrap|security|sasl|ssl|session|client)\..*|acks`) // the brokers' client may share the file
	if err := s.err(); err != nil {
		return converter, fmt.Errorf("the schema registry: %w", err)
	}
	return converter, nil
}

const registryTimeout = 30 * time.Second

func readRegistry(s section, givenURL string) pgformat.Converter {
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
		"use.latest.version": "false", "normalize.schemas": "false", "scrub.invalid.names": "false",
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
	return pgavro.Converter(client, settings...)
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

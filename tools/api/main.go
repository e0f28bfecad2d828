// Api prints the exported declarations of the packages in the given folders,
// without comments or bodies. Its output is api.txt.
package main

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	for _, dir := range os.Args[1:] {
		declarations, err := exported(dir)
		if err != nil {
			log.Fatal(err)
		}
		slices.Sort(declarations)
		fmt.Printf("# %s\n%s\n\n", dir, strings.Join(slices.Compact(declarations), "\n"))
	}
}

func exported(dir string) (declarations []string, err error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		ast.FileExports(file)
		for _, decl := range file.Decls {
			if !strip(decl) {
				continue
			}
			var text strings.Builder
			if err := format.Node(&text, token.NewFileSet(), decl); err != nil {
				return nil, err
			}
			declarations = append(declarations, text.String())
		}
	}
	return declarations, nil
}

// strip takes out of decl what is no part of the API, and reports whether any is left.
func strip(decl ast.Decl) bool {
	switch d := decl.(type) {
	case *ast.FuncDecl:
		d.Body = nil
		if d.Recv != nil {
			d.Recv.List[0].Names = nil
			return ast.IsExported(strings.TrimPrefix(types.ExprString(d.Recv.List[0].Type), "*"))
		}
	case *ast.GenDecl:
		ast.Inspect(d, func(n ast.Node) bool {
			if s, ok := n.(*ast.StructType); ok {
				s.Incomplete = false // or a comment says that fields were left out
			}
			return true
		})
		for _, spec := range d.Specs {
			if v, ok := spec.(*ast.ValueSpec); ok && d.Tok == token.VAR {
				v.Values = nil
			}
		}
		return d.Tok != token.IMPORT
	}
	return true
}

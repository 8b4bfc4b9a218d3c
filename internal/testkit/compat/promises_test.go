//go:build !race

package compat

import "go/types"

// promises holds the names that another program can reach. apidiff compares a type from another
// package by its name alone, so the internal types behind aliases, fields and results are added here.
type promises map[types.Object]bool

func (p promises) addPackage(pkg *types.Package) {
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			p.addType(object.Type())
			p[object] = true
		}
	}
}

func (p promises) addType(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		for argument := range t.TypeArgs().Types() {
			p.addType(argument)
		}
		if p[t.Obj()] || !isOwn(t.Obj().Pkg()) {
			return
		}
		p[t.Obj()] = true
		p.addType(t.Underlying())
		for method := range t.Methods() {
			p.addMethod(method)
		}
	case *types.Interface:
		for method := range t.Methods() {
			p.addMethod(method)
		}
	case *types.Struct:
		for field := range t.Fields() {
			if field.Exported() || field.Embedded() {
				p.addType(field.Type())
			}
		}
	case *types.Signature:
		p.addType(t.Params())
		p.addType(t.Results())
	case *types.Tuple:
		for variable := range t.Variables() {
			p.addType(variable.Type())
		}
	case *types.Map:
		p.addType(t.Key())
		p.addType(t.Elem())
	case interface{ Elem() types.Type }:
		p.addType(t.Elem())
	}
}

func (p promises) addMethod(method *types.Func) {
	if method.Exported() && method.FullName() != unpromised {
		p.addType(method.Type())
	}
}

func (p promises) packages() map[*types.Package]bool {
	all := map[*types.Package]bool{}
	for object := range p {
		all[object.Pkg()] = true
	}
	return all
}

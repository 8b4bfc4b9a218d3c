package compat

import "reflect"

// Level says how much [Filled] sets.
type Level string

const (
	// Empty sets nothing. It shows which lists are printed when they have no entries.
	Empty Level = "empty"
	// Blank gives each list one entry. It shows which fields are printed when they are zero.
	Blank Level = "blank"
	// Full sets every exported field: texts and keys to "x", numbers to 1 and booleans to true.
	Full Level = "full"
)

// Levels lists them all.
var Levels = []Level{Empty, Blank, Full}

// Filled returns a made-up value, from which a JSON document gets fields that are rare in real use.
func Filled[T any](level Level) (value T) {
	if level != Empty {
		fill(reflect.ValueOf(&value).Elem(), level)
	}
	return value
}

func fill(v reflect.Value, level Level) {
	filled := func(of reflect.Type) reflect.Value {
		pointer := reflect.New(of)
		fill(pointer.Elem(), level)
		return pointer.Elem()
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value, level)
			}
		}
	case kind == reflect.Slice:
		v.Set(reflect.Append(v, filled(v.Type().Elem())))
	case level == Blank:
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(filled(v.Type().Key()), filled(v.Type().Elem()))
	case kind == reflect.Pointer:
		v.Set(filled(v.Type().Elem()).Addr())
	case kind == reflect.String:
		v.SetString("x")
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt(), v.CanUint(), v.CanFloat():
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}

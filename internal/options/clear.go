package options

// Clear sets the option's field to zero in the struct that target points to, if that has the field.
func (o Option) Clear(target any) {
	if o.Fills(target) {
		o.field(target).SetZero()
	}
}

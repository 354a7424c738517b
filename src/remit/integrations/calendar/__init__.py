"""The owner's calendars: ICS files, feeds and CalDAV."""
